"""Audits of a forecaster and of a classifier: one call gives a verdict."""
