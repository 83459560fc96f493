"""Readers of users' files, and loaders of the book's data sets."""
