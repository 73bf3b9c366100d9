"""Loading, saving, pickling and verifying a processor."""
