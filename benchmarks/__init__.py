"""Speed and memory, beside the stock processors: `scripts/bench`."""
