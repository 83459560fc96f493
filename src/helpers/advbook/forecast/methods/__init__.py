"""The searches that `forecast.attack` can run."""
