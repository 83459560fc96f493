"""A user's history, checked and cut into windows."""
