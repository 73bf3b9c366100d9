"""The vocabulary, and text as rows of segments."""
