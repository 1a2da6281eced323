"""Robust mode: error-corrected bits in a cosine spectrogram."""

SHORTEST = 2.0  # Seconds. In less, not even a header can be read, so SciPy need not be loaded to look.
