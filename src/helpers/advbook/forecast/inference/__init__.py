"""Expectations of a forecast, with their gradients, intervals and certificates."""
