"""PixInWav's two-level U-Net, for hiding and for revealing."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

SLOPE = 0.8


def _block(inputs: int, outputs: int) -> nn.Sequential:
    layers = [nn.Conv2d(inputs, outputs, 3, padding=1), nn.Conv2d(outputs, outputs, 3, padding=1)]
    return nn.Sequential(layers[0], nn.LeakyReLU(SLOPE), layers[1], nn.LeakyReLU(SLOPE))


class UNet(nn.Module):
    """With `fold` above 1, each fold x fold cell becomes channels first, and pooling shrinks to match.

    That is many times cheaper, and lets the network tell the frames of a cell apart.
    """

    def __init__(self, inputs: int, outputs: int, width: int, fold: int) -> None:
        super().__init__()
        self.fold, self.pool = fold, max(8 // fold, 2)
        self.stem = nn.Conv2d(inputs * fold**2, width, 1) if fold > 1 else nn.Identity()
        self.down = _block(width if fold > 1 else inputs, width)
        self.bottom = _block(width, 2 * width)
        self.rise = nn.Conv2d(2 * width, width, 1)
        self.up = _block(2 * width, width)
        self.head = nn.Conv2d(width, outputs * fold**2, 1)
        if fold > 1:  # Start as a linear map, which is most of what there is to learn.
            for tensor in (self.up[2].weight, self.up[2].bias, self.head.bias, self.stem.bias):
                nn.init.zeros_(cast(Tensor, tensor))

    @torch.no_grad()
    def start_as_codec(self, components: Tensor, spreads: Tensor, frame_stride: int, hiding: bool) -> None:
        """Begin as a linear codec, which a short run would otherwise spend all its time learning.

        The layer on the picture's side is pinned to a cell's principal components. The other layer
        starts by giving each component one cell of the spectrogram, from the highest frequency down.
        """
        stem, head = cast(nn.Conv2d, self.stem).weight[..., 0, 0].zero_(), self.head.weight[..., 0, 0].zero_()
        cells = torch.arange(0, len(head) if hiding else stem.shape[1], min(frame_stride, self.fold)).flip(0)
        count = min(len(stem), int((spreads > 1e-4).sum()))
        own = torch.arange(min(count, len(cells)))
        sizes = (spreads[own] / spreads[own].mean() * len(cells) / len(own)).sqrt() / 3
        if hiding:
            stem[:count], head[cells[own], own] = components[:count] / spreads[:count, None], sizes
        else:
            head[:, :count], stem[own, cells[own]] = components[:count].T * spreads[:count], 1 / sizes
        (self.stem if hiding else self.head).requires_grad_(False)

    def forward(self, planes: Tensor) -> Tensor:
        cells = self.stem(functional.pixel_unshuffle(planes, self.fold).contiguous(memory_format=torch.channels_last))
        skip = self.down(cells)
        low = self.rise(self.bottom(functional.max_pool2d(skip, self.pool)))
        hidden = self.up(torch.cat([skip, functional.interpolate(low, scale_factor=self.pool)], 1))
        return functional.pixel_shuffle(self.head(hidden + cells if self.fold > 1 else hidden), self.fold).float()
