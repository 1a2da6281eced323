"""Reed-Solomon erasure coding over checksummed packets, so that local damage loses no byte.

Packet i belongs to group i % groups, and each group can lose any PARITY of its packets.
"""

import math
import zlib
from functools import cache

import numpy as np

PACKET = 256
BODY = PACKET - 4
GROUP, PARITY = 240, 8


@cache
def _field() -> tuple[np.ndarray, np.ndarray]:
    """Products and inverses in GF(256), modulo x^8 + x^4 + x^3 + x^2 + 1."""
    powers = [1]
    for _ in range(254):
        powers.append(powers[-1] << 1 ^ (0x11D if powers[-1] & 0x80 else 0))
    logs = np.argsort(powers)
    products = np.pad(np.array(powers, np.uint8)[np.add.outer(logs, logs) % 255], (1, 0))
    return products, (products == 1).argmax(1).astype(np.uint8)


def _cauchy(count: int) -> np.ndarray:
    return _field()[1][np.bitwise_xor.outer(np.arange(GROUP, GROUP + PARITY), np.arange(count))]


def _parity(data: np.ndarray) -> np.ndarray:
    """(PARITY, ...) for (count, ...). The eight products of a byte are looked up as one word."""
    words = np.zeros(data.shape[1:], np.uint64)
    for factors, row in zip(_cauchy(len(data)).T, data, strict=True):
        words ^= np.ascontiguousarray(_field()[0][factors].T).view(np.uint64)[:, 0].take(row)
    return np.moveaxis(words[..., None].view(np.uint8), -1, 0)


def _shape(length: int) -> tuple[int, int]:
    groups = math.ceil(length / (BODY * GROUP))
    return math.ceil(length / (BODY * groups)), groups


def coded_length(length: int) -> int:
    count, groups = _shape(length)
    return (count + PARITY) * groups * PACKET


def largest_length(room: int) -> int:
    """A length up to which every one has a coded length of `room` or less."""
    groups = math.ceil(room / (PACKET * (GROUP + PARITY))) or 1
    return max(room // PACKET - groups * (PARITY + 1) + 1, 0) * BODY


def _checksums(bodies: np.ndarray) -> np.ndarray:
    rows = bodies.reshape(-1, BODY)
    return (
        np.array([zlib.crc32(row.data, index) for index, row in enumerate(rows)], ">u4")
        .view(np.uint8)
        .reshape(*bodies.shape[:-1], 4)
    )


def protect(data: bytes) -> np.ndarray:
    count, groups = _shape(len(data))
    packets = np.empty((count + PARITY, groups, PACKET), np.uint8)
    packets[:count, :, :BODY] = np.frombuffer(data.ljust(count * groups * BODY, b"\0"), np.uint8).reshape(
        count, groups, BODY
    )
    packets[count:, :, :BODY] = _parity(packets[:count, :, :BODY])
    packets[..., BODY:] = _checksums(packets[..., :BODY])
    return packets.ravel()


def recover(coded: np.ndarray, length: int) -> tuple[bytes, int] | None:
    """The data and the number of damaged packets, or None if a group has lost too many."""
    count, groups = _shape(length)
    packets = coded.reshape(count + PARITY, groups, PACKET)
    bodies = packets[..., :BODY].copy()
    bad = (_checksums(bodies) != packets[..., BODY:]).any(2)
    if bad.sum(0).max() > PARITY:
        return None
    products, inverses = _field()
    for group in np.flatnonzero(bad[:count].any(0)):
        lost = np.flatnonzero(bad[:count, group])
        checks = np.flatnonzero(~bad[count:, group])[: len(lost)]
        bodies[lost, group] = 0
        missing = (_parity(bodies[:count, group]) ^ bodies[count:, group])[checks]
        system = np.concatenate([_cauchy(count)[np.ix_(checks, lost)], missing], 1)
        for pivot in range(len(lost)):  # No minor of a Cauchy matrix is zero, so no rows need swapping.
            row = products[inverses[system[pivot, pivot]], system[pivot]]
            system ^= products[system[:, pivot, None], row]
            system[pivot] = row
        bodies[lost, group] = system[:, len(lost) :]
    return bodies[:count].tobytes()[:length], int(bad.sum())
