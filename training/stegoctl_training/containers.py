"""PixInWav's containers: a clip as spectrogram planes, and a change to those planes as sound."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from stegoctl_training.data import CLIP

SHAPES = {"small": (1024, 512), "large": (2048, 1024)}  # bins, frames
FRAMING = {
    ("stdct", "small"): (1024, 130),
    ("stdct", "large"): (2048, 64),
    ("stft", "small"): (2047, 132),
    ("stft", "large"): (4095, 66),
}


def split_frames(signal: Tensor, size: int, hop: int, count: int) -> Tensor:
    """(batch, samples) as (batch, count, size), from slices alone, which every provider has."""
    pieces = math.ceil(size / hop)
    rows = functional.pad(signal, (0, (count + pieces) * hop - signal.shape[-1])).unflatten(-1, (-1, hop))
    return torch.cat([rows[:, shift : shift + count] for shift in range(pieces)], -1)[..., :size]


def overlap_add(frames: Tensor, hop: int) -> Tensor:
    """The adjoint of `split_frames`. Rows cut one short of their length each slide by one hop."""
    count, pieces = frames.shape[1], math.ceil(frames.shape[2] / hop)
    rows = functional.pad(frames, (0, pieces * hop - frames.shape[2])).unflatten(-1, (pieces, hop)).transpose(1, 2)
    flat = functional.pad(rows, (0, 0, 0, pieces + 1)).flatten(1)
    return flat[:, : pieces * (count + pieces) * hop].unflatten(-1, (pieces, -1)).sum(1)


class Container:
    """Planes are (batch, planes, bins, frames), in units in which white noise keeps its deviation."""

    def __init__(self, name: str, size: str) -> None:
        self.name, self.cosine = name, name == "stdct"
        self.bins, self.count = SHAPES[size]
        self.frame, self.hop = FRAMING["stdct" if self.cosine else "stft", size]
        self.period = 2 * self.frame if self.cosine else self.frame
        self.margin = 0 if self.cosine else self.frame // 2
        self.planes = 2 if name == "magnitude-phase" else 1

    def _window(self, like: Tensor) -> Tensor:
        places = torch.arange(self.frame, device=like.device)
        if self.cosine:
            return torch.ones_like(places) * (2 / self.frame) ** 0.5
        return torch.sin(places * (math.pi / self.frame)) ** 2 * (8 / 3 / self.frame) ** 0.5

    def _angles(self) -> Tensor:
        """An exported graph computes its basis when it is loaded, since it would take up to 67 MB."""
        places = torch.arange(self.frame, dtype=torch.int32)[:, None] * torch.arange(self.bins, dtype=torch.int32)
        return (places % self.period).float() * (2 * math.pi / self.period)

    def _fourier(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        if torch.compiler.is_exporting():
            return frames @ (angles := self._angles()).cos(), -(frames @ angles.sin())
        spectrum = torch.fft.rfft(frames, self.period)[..., : self.bins]
        return spectrum.real, spectrum.imag

    def _inverse(self, real: Tensor, imaginary: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return real @ (angles := self._angles().T).cos() - imaginary @ angles.sin() - real[..., :1] / 2
        waves = torch.fft.irfft(torch.complex(real, imaginary), self.period)[..., : self.frame]
        return waves * (self.period / 2)

    def _half_shift(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """A cosine transform is a Fourier transform about a point half a sample earlier."""
        angles = torch.arange(self.bins, device=like.device) * (math.pi / self.period)
        return angles.cos(), angles.sin()

    def spectrum(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        frames = split_frames(functional.pad(clips, (self.margin, 0)), self.frame, self.hop, self.count)
        return self._fourier(frames * self._window(clips))

    def view(self, spectrum: tuple[Tensor, Tensor]) -> Tensor:
        real, imaginary = spectrum
        if self.cosine:
            cos, sin = self._half_shift(real)
            return (real * cos + imaginary * sin).mT[:, None]
        planes = [_polar(part, real, imaginary) for part in self.name.split("-")]
        return torch.stack(planes, 1).mT

    def sound(self, spectrum: tuple[Tensor, Tensor], change: Tensor) -> Tensor:
        """What adding `change` to the planes adds to the clip."""
        real, imaginary = spectrum
        if self.cosine:
            cos, sin = self._half_shift(real)
            added = change[:, 0].mT * cos, change[:, 0].mT * sin
        else:
            parts = dict(zip(self.name.split("-"), change.mT.unbind(1), strict=True))
            gain = 1 + parts.get("magnitude", 0) / _polar("magnitude", real, imaginary)
            turn = parts.get("phase", real.new_zeros(()))
            cos, sin = turn.cos(), turn.sin()
            added = (gain * (real * cos - imaginary * sin) - real, gain * (real * sin + imaginary * cos) - imaginary)
        window = self._window(real)
        waves = overlap_add(self._inverse(*added) * window, self.hop)
        cover = overlap_add((window**2).expand(1, self.count, -1), self.hop) * (self.frame / 2)
        # Few frames overlap at the ends, and dividing by so little would make a click there.
        return (waves / cover.clamp(min=self.frame / self.hop / 2))[:, self.margin : self.margin + CLIP]


def _polar(part: str, real: Tensor, imaginary: Tensor) -> Tensor:
    if part == "magnitude":
        return torch.sqrt(real * real + imaginary * imaginary + 1e-8)
    # The lowest bin is real, and the sign of its zero would decide between pi and -pi.
    return torch.atan2(imaginary + 1e-5, real + 1e-6)
