"""Read tables as people and programs save them, and write tables for them."""
