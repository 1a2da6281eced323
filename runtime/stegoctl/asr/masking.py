"""A psychoacoustic masking threshold: how much noise each bin of a spectrogram hides."""

import numpy as np

from stegoctl.asr.frontend import FREQUENCIES

PEAK_SPL = 96.0  # The loudest bin is taken to be played at this level.


def masking_threshold(magnitudes: np.ndarray) -> np.ndarray:
    """For (..., bins, frames) magnitudes, the largest masked noise magnitudes.

    Power is spread over the Bark scale by Schroeder's function and lowered by Johnston's offset, which
    depends on how tonal the frame is. Terhardt's threshold of hearing is the floor.
    """
    khz = np.maximum(FREQUENCIES, 20) / 1000
    barks = 13 * np.arctan(0.76 * khz) + 3.5 * np.arctan((khz / 7.5) ** 2)
    apart = barks[:, None] - barks + 0.474
    spread = 10 ** ((15.81 + 7.5 * apart - 17.5 * np.sqrt(1 + apart**2)) / 10)
    power = magnitudes.astype(np.float64) ** 2 + 1e-20
    flatness = 10 * (np.log10(power).mean(-2, keepdims=True) - np.log10(power.mean(-2, keepdims=True)))
    tonal = np.minimum(flatness / -60, 1)
    offset = tonal * (14.5 + barks[:, None]) + (1 - tonal) * 5.5
    masked = (spread / spread.sum(1, keepdims=True)) @ power * 10 ** (-offset / 10)
    hearing = 3.64 * khz**-0.8 - 6.5 * np.exp(-0.6 * (khz - 3.3) ** 2) + 1e-3 * khz**4
    return np.sqrt(np.maximum(masked, power.max() * 10 ** ((hearing[:, None] - PEAK_SPL) / 10))).astype(np.float32)
