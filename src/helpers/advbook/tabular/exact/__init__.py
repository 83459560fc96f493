"""The exact answer for ReLU networks and tree ensembles, as a mixed-integer program."""
