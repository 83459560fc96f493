"""The audit of a forecaster."""
