"""One loader for each data set of the book."""
