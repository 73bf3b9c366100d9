"""What every other folder builds on: errors, limits, settings, options, threads, files and tensors."""
