"""Robust mode: error-corrected bits in a cosine spectrogram."""
