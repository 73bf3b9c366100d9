"""Build, verify, compare and push releases."""
