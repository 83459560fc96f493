"""The experiments on stock prices."""
