"""The exact answer for ReLU networks under an L-infinity budget, as a mixed-integer program."""
