"""What an attacker may change: norms, bounds and limits."""
