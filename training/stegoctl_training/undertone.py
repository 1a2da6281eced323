"""Undertone, the default model: PixInWav's two networks, made for a carrier that cancels the audio.

The hiding network turns a picture into a thumbnail, two classes for each 8x8 patch, and 192 symbols
a patch. A class says how large each symbol tends to be, and so how much of the carrier it gets. The
revealing network undoes this, and estimates what the carrier rounded away or had no room for.
"""

from typing import NamedTuple

import numpy as np
import scipy.fft
import torch
from torch import Tensor, nn
from torch.nn import functional

from stegoctl.stego.fragile import allocation
from stegoctl_training.config import UndertoneConfig
from stegoctl_training.data import Batch
from stegoctl_training.model import Model, Outcome

PATCH = 8
AREA = PATCH * PATCH
THUMBNAIL_STEP = 10.0
COMPANDER = 1.2  # Symbols are sigmoid(coefficient / (COMPANDER * deviation)).
CATCH_ALLS = (4.0, 12.0, 30.0, 70.0, 160.0, 400.0)  # Classes with one deviation throughout, for dither and noise.
FLOOR = 0.3  # Added to every variance: detail below it is lost in 8-bit rounding anyway.


def _cosines(size: int) -> Tensor:
    return torch.tensor(scipy.fft.dct(np.eye(size), norm="ortho", axis=0), dtype=torch.float32)


def _squash(values: Tensor) -> Tensor:
    """Brings faint texture and hard edges into one range."""
    return values * torch.rsqrt(values.abs() + 4) / 3


def _patches(planes: Tensor) -> Tensor:
    return functional.pixel_unshuffle(planes, PATCH).permute(0, 2, 3, 1)


def _planes(patches: Tensor) -> Tensor:
    return functional.pixel_shuffle(patches.permute(0, 3, 1, 2), PATCH)


class Trunk(nn.Module):
    """A residual stack that starts out giving zero."""

    def __init__(self, inputs: int, width: int, outputs: int, depth: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(inputs, width, 3, padding=1)
        self.gates = nn.ModuleList(nn.Conv2d(width, width, 1) for _ in range(depth))
        self.blocks = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(depth))
        self.last = nn.Conv2d(width, outputs, 1, bias=False)
        nn.init.zeros_(self.last.weight)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.first(inputs.contiguous(memory_format=torch.channels_last))
        for gate, block in zip(self.gates, self.blocks, strict=True):
            hidden = hidden + block(torch.tanh(gate(hidden)) * hidden)
        return self.last(hidden).float()


class Classes(nn.Module):
    """A mixture of zero-mean Gaussians over a patch's coefficients, fitted by online EM."""

    energy: Tensor
    counts: Tensor

    def __init__(self, count: int, size: int) -> None:
        super().__init__()
        count -= len(CATCH_ALLS)
        self.register_buffer("energy", torch.ones(count, size) * torch.logspace(-1, 3, count)[:, None] / 10)
        self.register_buffer("counts", torch.full((count,), 0.1))

    def variances(self) -> Tensor:
        fixed = self.energy.new_tensor(CATCH_ALLS)[:, None].expand(-1, self.energy.shape[1]) ** 2
        return torch.cat([self.energy / self.counts[:, None] + FLOOR, fixed])

    @torch.no_grad()
    def forward(self, coefficients: Tensor) -> Tensor:
        power, variances = coefficients * coefficients, self.variances()
        chosen = ((power + FLOOR) @ (1 / variances).T + variances.log().sum(1)).argmin(-1)
        if self.training:
            self._learn(power.flatten(0, -2), chosen.flatten())
        return chosen

    def _learn(self, power: Tensor, chosen: Tensor) -> None:
        learned = chosen < len(self.counts)
        power, chosen = power[learned], chosen[learned]
        self.energy.mul_(0.995).index_add_(0, chosen, power)
        self.counts.mul_(0.995).add_(torch.bincount(chosen, minlength=len(self.counts)))
        rarest = self.counts.argmin()
        if self.counts[rarest] < self.counts.mean() / 12:
            # A class that is hardly used takes over half of one that is large and busy.
            parent = torch.multinomial(self.counts * (self.energy / self.counts[:, None]).log1p().mean(1), 1)[0]
            self.counts[parent] /= 2
            self.energy[parent] /= 2
            self.counts[rarest] = self.counts[parent]
            self.energy[rarest] = self.energy[parent] * (0.1 * torch.randn_like(self.energy[0])).exp()


class Analysis(NamedTuple):
    thumbnail: Tensor
    classes: Tensor
    coefficients: Tensor


class Undertone(Model):
    colours: Tensor
    basis: Tensor

    def __init__(self, config: UndertoneConfig) -> None:
        super().__init__()
        self.side, self.drawn = config.crop, config.drawn
        self.register_buffer("colours", _cosines(3), persistent=False)
        self.register_buffer("basis", _cosines(PATCH), persistent=False)
        self.turns = nn.Parameter(torch.zeros(2, PATCH, PATCH))
        self.tint = Trunk(16 + 3, config.width // 2 + 1, 2 + 32, 1)
        self.restorer = Trunk(48 + 3 + 2, config.width, 48, 3)
        self.luma, self.chroma = Classes(config.classes, AREA), Classes(config.classes, 2 * AREA)
        self.frozen: tuple[Tensor, Tensor] | None = None

    def transforms(self) -> tuple[Tensor, Tensor]:
        """Two learned rotations: across the borders of patches, and of a patch into coefficients."""
        if self.frozen:
            return self.frozen
        lapping, turn = torch.matrix_exp(self.turns - self.turns.mT)
        return lapping, torch.kron(basis := (turn @ self.basis).contiguous(), basis)

    def scales(self) -> Tensor:
        """Each class's deviations as the allocation's logarithms: (classes, luma then chroma symbols)."""
        variances = torch.cat([self.luma.variances(), self.chroma.variances()], 1)
        return (variances.log2() * allocation.OCTAVE / 2).round()

    def _of_classes(self, table: Tensor, classes: Tensor) -> Tensor:
        return torch.cat([table[:, :AREA][classes[..., 0]], table[:, AREA:][classes[..., 1]]], -1)

    def _deviations(self, classes: Tensor) -> Tensor:
        return self._of_classes(torch.pow(2.0, self.scales() / allocation.OCTAVE), classes)

    @staticmethod
    def _lap(planes: Tensor, matrix: Tensor) -> Tensor:
        for _ in range(2):
            inner = planes[..., PATCH // 2 : -PATCH // 2]
            inner = (inner.reshape(-1, PATCH) @ matrix).reshape(inner.shape)
            planes = torch.cat([planes[..., : PATCH // 2], inner, planes[..., -PATCH // 2 :]], -1).mT
        return planes

    @staticmethod
    def _rotate(patches: Tensor, matrix: Tensor) -> Tensor:
        return (patches.reshape(-1, AREA) @ matrix).reshape(patches.shape)

    @staticmethod
    def _base(thumbnail: Tensor, factor: int) -> Tensor:
        return functional.interpolate(thumbnail * THUMBNAIL_STEP, scale_factor=factor, mode="bilinear")

    def _run(self, trunk: Trunk, *inputs: Tensor) -> Tensor:
        """Only the trunks can stand reduced precision."""
        with torch.autocast(inputs[0].device.type, torch.bfloat16, enabled=self.training and inputs[0].is_cuda):
            return trunk(torch.cat(inputs, 1))

    def _tint(self, luma: Tensor, thumbnail: Tensor) -> Tensor:
        """The colour detail that goes with this luma detail, which therefore need not travel."""
        folded, base = functional.pixel_unshuffle(luma, 4), self._base(thumbnail, 4)
        hue = base[:, 1:] / (base[:, :1] + 260)
        guess = self._run(self.tint, _squash(folded), base[:, :1] / 200, hue * 5)
        shading = torch.cat([guess[:, :1] * folded, guess[:, 1:2] * folded], 1)
        return functional.pixel_shuffle(shading * 0.3 + guess[:, 2:], 4)

    def analyse(self, pictures: Tensor) -> Analysis:
        lapping, basis = self.transforms()
        planes = functional.conv2d(pictures - 128, self.colours[..., None, None])
        thumbnail = (functional.avg_pool2d(planes, 2 * PATCH) / THUMBNAIL_STEP).round()
        detail = planes - self._base(thumbnail, 2 * PATCH)
        detail = torch.cat([detail[:, :1], detail[:, 1:] - self._tint(detail[:, :1], thumbnail)], 1)
        coefficients = self._rotate(_patches(self._lap(detail, lapping)), basis.T)
        classes = torch.stack([self.luma(coefficients[..., :AREA]), self.chroma(coefficients[..., AREA:])], -1)
        return Analysis(thumbnail, classes, coefficients)

    def synthesise(self, thumbnail: Tensor, coefficients: Tensor, doubt: Tensor) -> Tensor:
        """`doubt` is each coefficient's expected error, which scales what the restorer may change."""
        lapping, basis = self.transforms()
        rough = self._lap(_planes(self._rotate(coefficients, basis)), lapping.T)
        unsure = torch.stack([doubt[..., :AREA].mean(-1), doubt[..., AREA:].mean(-1)], 1)
        guess = self._run(
            self.restorer,
            _squash(functional.pixel_unshuffle(rough, 4)),
            self._base(thumbnail, 4) / 150,
            functional.interpolate(torch.log(unsure + 0.3), scale_factor=2),
        )
        coefficients = coefficients + doubt * self._rotate(_patches(functional.pixel_shuffle(guess, 4)), basis.T)
        detail = self._lap(_planes(self._rotate(coefficients, basis)), lapping.T)
        detail = torch.cat([detail[:, :1], detail[:, 1:] + self._tint(detail[:, :1], thumbnail)], 1)
        planes = detail + self._base(thumbnail, 2 * PATCH)
        return functional.conv2d(planes, self.colours.T[..., None, None]) + 128

    def _compress(self, analysis: Analysis) -> Tensor:
        return torch.sigmoid(analysis.coefficients / (COMPANDER * self._deviations(analysis.classes)))

    def _expand(self, classes: Tensor, symbols: Tensor, blur: Tensor) -> tuple[Tensor, Tensor]:
        deviations = self._deviations(classes)
        # The mean of a wide cell lies nearer to zero than its middle does.
        coefficients = (
            torch.log(symbols / (1 - symbols)) * deviations * (COMPANDER - 1.6 * (blur * blur).clamp(max=0.27))
        )
        return coefficients, deviations * (1.7 * blur).clamp(max=1)

    def hide(self, pictures: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """RGB from 0 to 255, with sides that are multiples of 16, as thumbnail, classes and symbols."""
        analysis = self.analyse(pictures)
        return analysis.thumbnail, analysis.classes, self._compress(analysis)

    def reveal(self, thumbnail: Tensor, classes: Tensor, symbols: Tensor, blur: Tensor) -> Tensor:
        return self.synthesise(thumbnail, *self._expand(classes, symbols, blur))

    def forward(self, batch: Batch) -> Outcome:
        with torch.autocast(batch.pictures.device.type, enabled=False):
            analysis = self.analyse(batch.pictures)
            sent = analysis.coefficients
            with torch.no_grad():
                scales = self._of_classes(self.scales(), analysis.classes).cpu().numpy().astype(np.int16)
                heard = [
                    _carry(*pair, batch.rng)
                    for pair in zip(self._compress(analysis).cpu().numpy(), scales, strict=True)
                ]
                symbols, blur = torch.from_numpy(np.stack(heard, 1)).to(sent.device)
                received, doubt = self._expand(analysis.classes, symbols, blur)
                spread = self._deviations(analysis.classes) ** 2 + sent**2
            # Rounding has no gradient. Its error grows with the coefficient's power, so that stands in.
            error = (received - sent.detach()) * (1 + (sent**2 - sent.detach() ** 2) / (1.5 * spread))
            revealed = self.synthesise(analysis.thumbnail, (sent + error) * (blur < 1), doubt)
            errors = (revealed - batch.pictures).square().mean((1, 2, 3))
            return Outcome(torch.log(errors + 0.5).mean(), revealed)


def _carry(symbols: np.ndarray, scales: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The runtime's own carrier arithmetic, at a random length, loudness and amount of dither."""
    slots = int(symbols.size / 3 * np.exp(rng.uniform(np.log(0.6), np.log(2.2))))
    step = np.exp(rng.uniform(np.log(5), np.log(100)))
    caps = np.full(slots, int(np.log2(3 * step) * allocation.OCTAVE), np.int16)
    plan = allocation.allocate(scales.ravel(), caps, *allocation.choose(scales.ravel(), caps, slots * step**2 / 12))
    noise = 0.5 if rng.random() < 0.15 else 0.0
    values = (plan.pack(symbols.ravel()) + np.rint(rng.normal(0, noise, len(plan.major))).astype(np.int32)) % plan.steps
    return np.stack(plan.unpack(values, symbols.size, noise, np.zeros(len(values), bool))).reshape(2, *symbols.shape)
