"""A path, URL, bytes or dict becomes a file that may be read."""
