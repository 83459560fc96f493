"""The experiments on electricity loads."""
