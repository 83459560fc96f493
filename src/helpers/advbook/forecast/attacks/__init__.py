"""The entry to every attack, the re-check, and the result."""
