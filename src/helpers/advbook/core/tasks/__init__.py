"""Long work as independent tasks, here or on a cluster."""
