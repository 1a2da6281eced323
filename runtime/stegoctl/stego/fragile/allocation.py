"""Which sample carries which of a picture's symbols, and on how many levels.

Sender, receiver and the training loop all call `allocate`, so it uses integers only. Sizes are
logarithms in sixteenths of an octave: a symbol's scale, a sample's step, a block's cap.
"""

from dataclasses import dataclass

import numpy as np

OCTAVE = 16
MAX_LOG_STEP = 12 * OCTAVE
STEPS = np.rint(2 ** (np.arange(MAX_LOG_STEP + 1) / OCTAVE)).astype(np.int32)
FINEST = -44  # A quantiser cell finer than this changes no 8-bit pixel.
QUANTISER_ERROR = 3.0  # A symbol of deviation s on n levels errs by about 3 (s / n)**2.
STRENGTHS = range(-6 * OCTAVE, 8 * OCTAVE)


@dataclass(frozen=True)
class Allocation:
    """Slot i holds symbol `major[i]` in its high digit and `minor[i]` (or -1) in its low digit."""

    major: np.ndarray
    minor: np.ndarray
    major_levels: np.ndarray
    minor_levels: np.ndarray

    @property
    def steps(self) -> np.ndarray:
        return self.major_levels * self.minor_levels

    def pack(self, symbols: np.ndarray) -> np.ndarray:
        """Symbols between 0 and 1 as one integer below its step for each slot."""
        high = np.minimum((symbols[self.major] * self.major_levels).astype(np.int32), self.major_levels - 1)
        low = np.minimum((symbols[self.minor] * self.minor_levels).astype(np.int32), self.minor_levels - 1)
        return high * self.minor_levels + low

    def unpack(self, values: np.ndarray, count: int, noise: float, lost: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`count` symbols and the deviation of each one's error, given noise of deviation `noise`."""
        symbols, blur = np.full(count + 1, 0.5, np.float32), np.ones(count + 1, np.float32)
        high, low = np.divmod(values, self.minor_levels)
        for index, digit, levels, span in (
            (self.major, high, self.major_levels, self.steps),
            (self.minor, low, self.minor_levels, self.minor_levels),
        ):
            levels = np.where(lost, 1, levels).astype(np.float32)
            spread = (noise / span.astype(np.float32)) ** 2
            trust = np.exp(-20 * spread) * (levels > 1)  # Noise that wraps round makes a digit worthless.
            symbols[index] = 0.5 + ((digit.astype(np.float32) + 0.5) / levels - 0.5) * trust
            blur[index] = np.sqrt(np.minimum(1 / levels**2 + 12 * spread, 1))
        return symbols[:count], blur[:count]


def step_noise(steps: np.ndarray) -> np.ndarray:
    """The mean square of the change that sets a sample modulo each step."""
    return (steps.astype(np.float32) ** 2 + np.where(steps % 2, -1, 2).astype(np.float32)) / 12


def _lookup(logs: np.ndarray) -> np.ndarray:
    return STEPS[np.clip(logs, 0, MAX_LOG_STEP)]


def allocate(scales: np.ndarray, caps: np.ndarray, strength: int, pairing: int) -> Allocation:
    """Match the strongest symbols with the slots of highest cap. `caps` is in falling order.

    `pairing` eighths of the slots take two weak symbols each. The steps minimise the picture's error
    for the noise that they add, and `strength` sets the exchange rate between the two.
    """
    ranked = np.argsort(-scales.astype(np.int16), kind="stable")
    slots = min(len(caps), len(scales))
    pairs = min(slots * pairing // 8, len(scales) - slots)
    singles = slots - pairs
    major = ranked[:slots]
    minor = np.concatenate([np.full(singles, -1), ranked[slots : slots + pairs][::-1]])
    high, low = scales[major].astype(np.int16), scales[minor].astype(np.int16)
    wanted = np.concatenate(
        [
            np.minimum(high[:singles] // 2 + strength, high[:singles] - FINEST),
            np.minimum(((both := high[singles:] + low[singles:]) + 4 * strength) // 3, both - 2 * FINEST),
        ]
    )
    order = np.argsort(-wanted, kind="stable")
    major, minor, logs = major[order], minor[order], np.minimum(wanted[order], caps[:slots])
    minor_logs = np.where(minor < 0, 0, np.maximum((logs + (low - high)[order]) // 2, 0))
    minor_levels = _lookup(minor_logs)
    major_levels = np.maximum((2 * _lookup(logs) + minor_levels) // (2 * minor_levels), 1)
    return Allocation(major, minor, major_levels, minor_levels)


def choose(scales: np.ndarray, caps: np.ndarray, budget: float) -> tuple[int, int]:
    """The strength and pairing that give the best picture for `budget` of squared sample change.

    Works on a thinned copy, so the full allocation can overshoot the budget by a little.
    """
    stride = max(1, min(len(scales), len(caps)) // 600)
    scales, caps = np.sort(scales, kind="stable")[::-1][stride // 2 :: stride], caps[stride // 2 :: stride]
    variances = np.append(4.0 ** (scales / OCTAVE), 0)
    candidates = []
    for pairing in (0, 3, 6, 7, 8) if len(scales) > len(caps) else (0,):
        low, high = STRENGTHS[0], STRENGTHS[-1]
        while low < high:
            middle = (low + high + 1) // 2
            fits = step_noise(allocate(scales, caps, middle, pairing).steps).sum() * stride <= budget
            low, high = (middle, high) if fits else (low, middle - 1)
        plan = allocate(scales, caps, low, pairing)
        left = np.ones(len(variances))
        left[plan.major] = QUANTISER_ERROR / plan.major_levels**2
        left[plan.minor] = QUANTISER_ERROR / plan.minor_levels**2
        candidates.append((float(variances @ np.minimum(left, 1)), low, pairing))
    return min(candidates)[1:]
