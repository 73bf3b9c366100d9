"""The HTTP server behind `divedoc serve`. It needs the `serve` extra."""
