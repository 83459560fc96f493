"""The experiments on tabular classifiers."""
