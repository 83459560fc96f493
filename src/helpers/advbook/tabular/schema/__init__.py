"""What a valid row is: features, bounds and rules."""
