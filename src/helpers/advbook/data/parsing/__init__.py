"""From the bytes of a user's file to cells, numbers and times."""
