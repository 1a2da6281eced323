"""The one training loop, for every model, on one process or several."""

import math
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from accelerate import Accelerator
from torch.utils.tensorboard import SummaryWriter

from stegoctl.errors import InputError, OutputError
from stegoctl.files import make_folder
from stegoctl.metrics import decibels
from stegoctl.progress import SILENT, Monitor
from stegoctl_training.checkpoints import FILE, Run
from stegoctl_training.config import Config
from stegoctl_training.data import Data

VALIDATION_BATCHES = 4


@dataclass(frozen=True)
class TrainResult:
    run: Path
    steps: int
    resumed_from: int
    seconds: float
    validation_psnr: float
    processes: int
    skipped: list[str]


def _resume(config: Config, folder: Path, force: bool) -> Run:
    if force or not (folder / FILE).exists():
        return Run.start(config)
    run = Run.load(folder)
    if run.config.model != config.model or run.config.training.seed != config.training.seed:
        raise OutputError(f"{folder} holds a run with other settings; add --force to start it again")
    run.config = config
    return run


def train(
    config: Config,
    images: Path,
    audio: Path | None,
    folder: Path,
    *,
    force: bool = False,
    monitor: Monitor = SILENT,
    on_skip: Callable[[str], None] | None = None,
) -> TrainResult | None:
    """Train into `folder`, going on from its checkpoint. Only the first process gets a result."""
    settings = config.training
    gpu = torch.cuda.is_available()
    accelerator = Accelerator(cpu=not gpu, mixed_precision="bf16" if gpu else "no")
    run = _resume(config, folder, force)
    if run.model.needs_audio and audio is None:
        raise InputError("this model trains through sound: add --audio DIR")
    sounds = audio if run.model.needs_audio else None
    data = Data(images, sounds, settings.validation, settings.seed, run.model.side, run.model.drawn)
    for why in data.skipped if on_skip and accelerator.is_main_process else []:
        on_skip(why)  # type: ignore[misc]
    adam = torch.optim.Adam(run.model.to(accelerator.device).parameters(), betas=(0.9, 0.99), fused=True)
    adam.load_state_dict({**adam.state_dict(), "state": run.moments})
    model, optimiser = accelerator.prepare(run.model, adam)
    if force and accelerator.is_main_process:
        shutil.rmtree(folder / "logs", ignore_errors=True)
    logs = SummaryWriter(str(make_folder(folder) / "logs")) if accelerator.is_main_process else None
    first = step = run.record["step"]
    started = time.monotonic() - run.record["seconds"]

    def spent() -> float:
        """The share of the steps or of the time limit, whichever runs out first, on the slowest process."""
        share = max(step / settings.steps, (time.monotonic() - started) / (60 * settings.minutes or math.inf))
        return float(accelerator.gather(torch.tensor([share], device=accelerator.device)).max())

    def checkpoint() -> None:
        if logs:
            run.moments = adam.state_dict()["state"]
            run.record = {
                "step": step,
                "seconds": round(time.monotonic() - started, 1),
                "validation_psnr": _validate(run, data, accelerator.device, logs, step),
                "pictures": sum(map(len, data.pictures)),
                "audio_files": sum(map(len, data.audio)),
            }
            run.save(folder)

    try:
        while (share := spent()) < 1:
            for group in adam.param_groups:
                group["lr"] = settings.learning_rate * min((step + 1) / 30, 1, 0.01 + 2 * (1 - share))
            seed = (settings.seed, step, accelerator.process_index)
            batch = data.batch(settings.batch, seed, accelerator.device)
            torch.manual_seed(int(batch.rng.integers(2**31)))
            loss = model(batch).loss
            optimiser.zero_grad()
            accelerator.backward(loss)
            if accelerator.clip_grad_norm_(model.parameters(), 1.0).isfinite():
                optimiser.step()
            step += 1
            if step % settings.checkpoint_every == 0:
                checkpoint()
            if logs:
                logs.add_scalar("training/loss", loss.item(), step)
                monitor("training", share, 1, f"step {step}, loss {loss.item():.4f}")
    finally:
        checkpoint()
        if logs:
            logs.close()
    accelerator.end_training()
    if not logs:
        return None
    seconds, quality = run.record["seconds"], run.record["validation_psnr"]
    return TrainResult(folder, step, first, seconds, quality, accelerator.num_processes, data.skipped)


@torch.no_grad()
def _validate(run: Run, data: Data, device: torch.device, logs: SummaryWriter, step: int) -> float:
    run.model.eval()
    scores = []
    for index in range(VALIDATION_BATCHES):
        batch = data.batch(run.config.training.batch, (index,), device, validation=True)
        outcome = run.model(batch)
        revealed = outcome.revealed.clamp(0, 255).round()
        scores += [decibels(255**2, error) for error in (revealed - batch.pictures).square().mean((1, 2, 3)).tolist()]
    run.model.train()
    logs.add_scalar("validation/psnr", score := sum(scores) / len(scores), step)
    logs.add_image("validation/secret and revealed", torch.cat([batch.pictures[0], revealed[0]], 2).byte(), step)
    if outcome.stego is not None:
        logs.add_audio("validation/cover", batch.audio[0].clamp(-1, 1), step)
        logs.add_audio("validation/stego", outcome.stego[0].clamp(-1, 1), step)
    return round(score, 2)
