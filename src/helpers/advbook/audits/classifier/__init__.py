"""The audit of a tabular classifier."""
