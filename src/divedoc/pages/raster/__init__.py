"""Image files, decoded through Pillow."""
