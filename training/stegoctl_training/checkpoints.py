"""A run's state as one safetensors file: replaced in one step, and loaded without running code."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from stegoctl.errors import ModelError, first_line
from stegoctl.files import write_atomically
from stegoctl_training.config import Config, UndertoneConfig, from_dict
from stegoctl_training.model import Model
from stegoctl_training.pixinwav import PixInWav
from stegoctl_training.undertone import Undertone

FORMAT = 1
FILE = "checkpoint.safetensors"


@dataclass
class Run:
    config: Config
    model: Model
    record: dict[str, Any] = field(default_factory=lambda: {"step": 0, "seconds": 0.0})
    moments: dict[int, dict[str, torch.Tensor]] = field(default_factory=dict)  # Adam's, by parameter

    @classmethod
    def start(cls, config: Config) -> "Run":
        torch.manual_seed(config.training.seed)
        model = config.model
        return cls(config, Undertone(model) if isinstance(model, UndertoneConfig) else PixInWav(model))

    def save(self, folder: Path) -> None:
        tensors = {f"model/{name}": value for name, value in self.model.state_dict().items()}
        for index, state in self.moments.items():
            tensors |= {f"adam/{index}/{name}": value for name, value in state.items()}
        about = json.dumps({"format": FORMAT, "config": self.config.as_dict(), "record": self.record})
        data = safetensors.torch.save({k: v.cpu().contiguous() for k, v in tensors.items()}, {"stegoctl": about})
        write_atomically(folder / FILE, data, force=True)

    @classmethod
    def load(cls, folder: Path) -> "Run":
        try:
            with safetensors.safe_open(folder / FILE, "pt") as file:
                about = json.loads(file.metadata()["stegoctl"])
                tensors = {tuple(name.split("/")): file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if about["format"] > FORMAT:
                raise ModelError(f"{folder} is from a newer stegoctl (checkpoint format {about['format']})")
            run = cls.start(from_dict(about["config"]))
            run.model.load_state_dict({key[1]: value for key, value in tensors.items() if key[0] == "model"})
        except (OSError, KeyError, TypeError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
            raise ModelError(f"{folder} holds no usable {FILE}: {first_line(error)}") from error
        run.record = about["record"]
        for key, value in tensors.items():
            if key[0] == "adam":
                run.moments.setdefault(int(key[1]), {})[key[2]] = value
        return run
