"""What the training loop needs of a model."""

from typing import NamedTuple

from torch import Tensor, nn


class Outcome(NamedTuple):
    loss: Tensor
    revealed: Tensor  # RGB from 0 to 255
    stego: Tensor | None = None


class Model(nn.Module):
    """`forward` takes a Batch through hiding, the channel and revealing, and gives an Outcome."""

    side = 256  # Of a training picture.
    drawn = 0.0  # The share of training pictures that are drawn graphics.
    needs_audio = False
