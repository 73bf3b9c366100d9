"""The model, its toy size, and the check that a model fits a processor."""
