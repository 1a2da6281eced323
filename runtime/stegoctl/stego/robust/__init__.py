"""Robust mode: error-corrected bits in a cosine spectrogram. SciPy loads its parts only when they are used."""
