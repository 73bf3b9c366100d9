"""A file or an array becomes an upright 8-bit page."""
