"""Chapter 8: the forecasters that people run today, on the same windows and in the same units."""
