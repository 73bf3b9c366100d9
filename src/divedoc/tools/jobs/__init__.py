"""Run a model over many rows, and keep the results."""
