"""Soft dynamic time warping between waveforms (Cuturi and Blondel, 2017)."""

import torch
from torch import Tensor
from torch.nn import functional

SEGMENT = 32  # A whole clip's table would have 4.6 billion cells, so warping stays inside segments.
SOFTNESS = 0.01
FAR = 1e6


def _cost(first: Tensor, second: Tensor) -> Tensor:
    """Fills the table one anti-diagonal at a time. Entry i of a diagonal is in row i - 1."""
    size = first.shape[1]
    before = functional.pad(first.new_zeros(len(first), 1), (0, size), value=FAR)
    last = torch.full_like(before, FAR)
    rows = torch.arange(size, device=first.device)
    for diagonal in range(2 * size - 1):
        columns = diagonal - rows
        cell = (first - second[:, columns.clamp(0, size - 1)]) ** 2
        ways = torch.stack([before[:, :-1], last[:, :-1], last[:, 1:]])
        cell = cell - SOFTNESS * torch.logsumexp(-ways / SOFTNESS, 0)
        cell = cell.masked_fill((columns < 0) | (columns >= size), FAR)
        before, last = last, functional.pad(cell, (1, 0), value=FAR)
    return last[:, -1]


def soft_dtw(first: Tensor, second: Tensor) -> Tensor:
    """The divergence for each sample: zero for equal waveforms, and small for slightly shifted ones."""
    first, second = (x[..., : x.shape[-1] // SEGMENT * SEGMENT].reshape(-1, SEGMENT) for x in (first, second))
    return (_cost(first, second) - (_cost(first, first) + _cost(second, second)) / 2).mean() / SEGMENT
