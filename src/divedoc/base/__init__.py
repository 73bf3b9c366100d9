"""What every other folder builds on: errors, limits, settings, options, threads, buffers, files and tensors."""
