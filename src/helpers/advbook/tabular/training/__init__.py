"""Standard and adversarial training of a network."""
