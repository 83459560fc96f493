"""Fitting a forecaster, and hardening it."""
