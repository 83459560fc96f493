"""The contract that every forecaster keeps, and advbook's own forecaster."""
