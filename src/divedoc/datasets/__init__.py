"""Rows, as datasets store them, become examples. The collators batch them."""
