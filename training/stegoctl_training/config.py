"""A training run's settings, read from TOML."""

import tomllib
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from stegoctl.errors import InputError, first_line
from stegoctl.files import read_text

PRESETS = Path(__file__).parent / "presets"
Section = TypeVar("Section")


@dataclass(frozen=True)
class UndertoneConfig:
    kind: Literal["undertone"] = "undertone"
    width: int = 48
    classes: int = 256
    crop: int = 128
    drawn: float = 0.15

    def problems(self) -> dict[str, bool]:
        return {
            "width must be at least 1": self.width < 1,
            "classes must be from 8 to 256": not 8 <= self.classes <= 256,
            "crop must be a multiple of 16, from 32": self.crop % 16 != 0 or self.crop < 32,
            "drawn must be from 0 to 1": not 0 <= self.drawn <= 1,
        }


@dataclass(frozen=True)
class PixInWavConfig:
    kind: Literal["pixinwav"] = "pixinwav"
    container: Literal["stdct", "magnitude", "phase", "magnitude-phase"] = "magnitude"
    size: Literal["small", "large"] = "small"
    embedding: Literal["stretch", "replicate", "w-replicate", "ws-replicate", "multichannel"] = "replicate"
    luma: bool = False
    permutation: bool = False
    width: int = 64
    fold: Literal[1, 2, 4, 8] = 1
    frame_stride: Literal[1, 2, 4, 8] = 1
    beta: float = 0.75
    lam: float = 1.0
    theta: float = 0.5
    waveform_loss: Literal["l1", "soft-dtw"] = "l1"
    noise: Literal["none", "gaussian", "speckle"] = "none"
    noise_snr: float = 40.0
    through: Literal["waveform", "spectrogram"] = "waveform"
    snr: float = 0.0
    pilot: bool = False
    carve: bool = False

    def problems(self) -> dict[str, bool]:
        return {
            "luma fills the pixel shuffle's fourth plane, and the multichannel embedding has no shuffle": (
                self.luma and self.embedding == "multichannel"
            ),
            "theta splits magnitude and phase, so it needs the magnitude-phase container": (
                self.theta != 0.5 and self.container != "magnitude-phase"
            ),
            'noise is added to the waveform, so it needs through = "waveform"': (
                self.noise != "none" and self.through == "spectrogram"
            ),
            "pilot and carve need the stdct container, an snr, and training through the waveform": (
                (self.pilot or self.carve) and (self.container != "stdct" or not self.snr or self.through != "waveform")
            ),
            "beta must be above 0 and at most 1": not 0 < self.beta <= 1,
            "theta must be from 0 to 1": not 0 <= self.theta <= 1,
            "lam and snr cannot be negative": min(self.lam, self.snr) < 0,
            "width must be at least 1": self.width < 1,
        }


@dataclass(frozen=True)
class TrainingConfig:
    steps: int = 2000
    batch: int = 4
    learning_rate: float = 1e-3
    validation: float = 0.05
    seed: int = 0
    minutes: float = 0.0
    checkpoint_every: int = 250

    def problems(self) -> dict[str, bool]:
        return {
            "steps, batch and checkpoint_every must be at least 1": (
                min(self.steps, self.batch, self.checkpoint_every) < 1
            ),
            "learning_rate must be above 0": self.learning_rate <= 0,
            "validation must be above 0 and below 1": not 0 < self.validation < 1,
            "seed and minutes cannot be negative": min(self.seed, self.minutes) < 0,
        }


@dataclass(frozen=True)
class Config:
    model: UndertoneConfig | PixInWavConfig
    training: TrainingConfig

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def _section(kind: type[Section], values: dict[str, Any], where: str) -> Section:
    types: dict[str, Any] = {field.name: field.type for field in fields(kind)}  # type: ignore[arg-type]
    for key, value in values.items():
        if key not in types:
            raise InputError(f"{where} has no setting '{key}'; it has {', '.join(types)}")
        if get_origin(types[key]) is Literal:
            if value not in get_args(types[key]):
                raise InputError(f"{where}: {key} = {value!r} is not one of {get_args(types[key])}")
        elif type(value) not in ((float, int) if types[key] is float else (types[key],)):
            raise InputError(f"{where}: {key} = {value!r} is not of type {types[key].__name__}")
    section = kind(**values)
    for problem, present in section.problems().items():  # type: ignore[attr-defined]
        if present:
            raise InputError(f"{where}: {problem}")
    return section


def from_dict(values: dict[str, Any]) -> Config:
    for key, table in values.items():
        if key not in ("model", "training") or not isinstance(table, dict):
            raise InputError(f"'{key}' is not a table of settings; there are [model] and [training]")
    model = values.get("model", {})
    kind: Any = UndertoneConfig if model.get("kind") == "undertone" else PixInWavConfig
    return Config(_section(kind, model, "[model]"), _section(TrainingConfig, values.get("training", {}), "[training]"))


def load(name: str, **training: float | None) -> Config:
    """A preset or a TOML file. The keywords that are not None override its [training] table."""
    path = Path(name) if name.lower().endswith(".toml") else PRESETS / f"{name}.toml"
    if path.parent == PRESETS and not path.exists():
        presets = ", ".join(sorted(preset.stem for preset in PRESETS.glob("*.toml")))
        raise InputError(f"'{name}' is neither a .toml file nor a preset ({presets})")
    try:
        values = from_dict(tomllib.loads(read_text(path))).as_dict()
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {first_line(error)}") from error
    values["training"] |= {key: value for key, value in training.items() if value is not None}
    return from_dict(values)
