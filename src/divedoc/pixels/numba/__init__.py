"""The fast back end: Pillow's resampling as a Numba kernel."""
