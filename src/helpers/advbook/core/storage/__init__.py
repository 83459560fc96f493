"""Files that are whole or absent: the cache, its keys, and model files."""
