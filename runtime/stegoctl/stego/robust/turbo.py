"""A turbo code of any rate down to 1/5, with repetition below that.

Two 8-state recursive encoders (feedback 13, forward 15 and 17, in octal) each give two parity bits
for a bit. The decoder cuts the trellis into windows and runs all of them at once in NumPy.
"""

from collections.abc import Iterator

import numpy as np

from stegoctl.stego.keys import PUBLIC

WINDOW = 48
TAIL = 12  # At least this many known zeros follow the data, so that its last bits have parity too.
ITERATIONS = 16
SURE = 30.0

# A branch is (state, new register bit). A state is the last three register bits, the newest highest.
_STATE, _NEW = np.repeat(np.arange(8), 2), np.tile(np.arange(2), 8)
_D1, _D2, _D3 = _STATE >> 2, _STATE >> 1 & 1, _STATE & 1
_NEXT = _NEW << 2 | _STATE >> 1
_BITS = np.stack([_NEW ^ _D2 ^ _D3, _NEW ^ _D1 ^ _D3, _NEW ^ _D1 ^ _D2 ^ _D3], 1)  # Input and two parities.
_SIGNS = (0.5 - _BITS).astype(np.float32)
_ARRIVALS = (np.arange(8)[:, None] == _NEXT).astype(np.float32)
_DEPARTURES = (np.arange(8)[:, None] == _STATE).astype(np.float32)
_INPUTS = (np.arange(2)[:, None] == _BITS[:, 0]).astype(np.float32)


def _parities(bits: np.ndarray) -> np.ndarray:
    """Dividing by 1 + D^2 + D^3 is multiplying by 1 + D^2 + D^3 + D^4 and dividing by 1 + D^7."""

    def times(sequence: np.ndarray, *delays: int) -> np.ndarray:
        return np.bitwise_xor.reduce([np.pad(sequence, (delay, 0))[: len(sequence)] for delay in delays])

    product = np.pad(times(bits, 0, 2, 3, 4), (0, -len(bits) % 7))
    register = np.bitwise_xor.accumulate(product.reshape(-1, 7)).ravel()[: len(bits)]
    return np.stack([times(register, 0, 1, 3), times(register, 0, 1, 2, 3)])


class Code:
    """`length` bytes in up to `room` coded bits."""

    def __init__(self, length: int, room: int) -> None:
        self.bits = 8 * length
        self._size = size = -(-(self.bits + TAIL) // WINDOW) * WINDOW
        shuffle = PUBLIC.derive("turbo")
        self._interleaver = np.r_[shuffle.order(self.bits), self.bits : size]
        # The mother code has five rows: the data, the first parity of each encoder, the second of each.
        spread = np.argsort(np.arange(size, dtype=np.uint32) * np.uint32(2654435761))
        pairs = [(spread[:, None] + [row * size, (row + 1) * size]).ravel() for row in (1, 3)]
        sent = np.concatenate([np.arange(self.bits), *pairs])[:room]
        self._sent = sent[shuffle.order(len(sent), row=1)]

    def __len__(self) -> int:
        return len(self._sent)

    def encode(self, data: bytes) -> np.ndarray:
        bits = np.pad(np.unpackbits(np.frombuffer(data, np.uint8)), (0, self._size - self.bits))
        parities = np.stack([_parities(bits), _parities(bits[self._interleaver])], 1)
        return np.concatenate([bits, parities.ravel()])[self._sent]

    def decode(self, evidence: np.ndarray, zeros: bytes = b"") -> Iterator[bytes]:
        """Ever better guesses, from log(P(0) / P(1)) for each coded bit. The caller knows a right one.

        `zeros` has a one for each data bit that is taken to be zero.
        """
        mother = np.zeros((5, self._size), np.float32)
        mother.ravel()[self._sent] = np.clip(evidence, -12, 12)
        mother[0, self.bits :] = SURE
        mother[0, np.flatnonzero(np.unpackbits(np.frombuffer(zeros, np.uint8)))] = SURE
        halves = _Half(mother[1::2]), _Half(mother[2::2])
        second, confidence = np.zeros(self._size, np.float32), 0.0
        for _ in range(ITERATIONS):
            first = halves[0].extrinsic(mother[0] + second)
            second[self._interleaver] = halves[1].extrinsic((mother[0] + first)[self._interleaver])
            yield np.packbits((mother[0] + first + second)[: self.bits] < 0).tobytes()
            before, confidence = confidence, float(np.abs(second).mean())
            if confidence < before * 1.004 and confidence < 2:
                return  # Stuck.


class _Half:
    """One encoder's BCJR. A window starts from where its neighbours ended on the last pass."""

    def __init__(self, parities: np.ndarray) -> None:
        self._evidence = np.zeros((WINDOW, 3, parities.shape[1] // WINDOW), np.float32)
        self._evidence[:, 1:] = parities.reshape(2, -1, WINDOW).transpose(2, 0, 1)
        self._ahead, self._behind = np.ones((2, 8, self._evidence.shape[2]), np.float32)
        self._ahead[1:, 0] = 1e-9

    def extrinsic(self, prior: np.ndarray) -> np.ndarray:
        self._evidence[:, 0] = np.clip(prior, -SURE, SURE).reshape(-1, WINDOW).T
        branches = np.exp(_SIGNS @ self._evidence)
        reached, state = np.empty_like(branches), self._ahead
        for step in range(WINDOW):
            state = _normalised(_ARRIVALS @ np.multiply(state[_STATE], branches[step], out=reached[step]))
        self._ahead[:, 1:] = state[:, :-1]
        totals, state = np.empty((WINDOW, 2, branches.shape[2]), np.float32), self._behind
        for step in reversed(range(WINDOW)):
            onward = state[_NEXT]
            totals[step] = _INPUTS @ (reached[step] * onward)
            state = _normalised(_DEPARTURES @ (onward * branches[step]))
        self._behind[:, :-1] = state[:, 1:]
        logs = np.log(totals + 1e-35)
        return np.clip(logs[:, 0] - logs[:, 1] - self._evidence[:, 0], -SURE, SURE).T.ravel()


def _normalised(states: np.ndarray) -> np.ndarray:
    states /= states.sum(0)
    states += 1e-9
    return states
