"""Build, verify, compare and publish releases."""
