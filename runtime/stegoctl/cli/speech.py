"""The attack and transcribe commands."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Annotated

from typer import Argument

import stegoctl
from stegoctl.asr import DEFAULT_MODEL
from stegoctl.cli.options import (
    PIPELINES,
    Bundle,
    Check,
    CheckOption,
    Device,
    Force,
    Json,
    Language,
    Model,
    Pipelines,
    Snr,
    Threads,
    flag,
    settings,
    source,
    value,
)
from stegoctl.cli.output import progress_bar, show

Speech = Annotated[str, Argument(metavar="AUDIO", help="A sound or video file, or - for stdin.")]


@contextmanager
def interruption() -> Iterator[Event]:
    """The first Ctrl-C sets the event, and a second one stops the program."""
    event = Event()

    def stop(*_: object) -> None:
        event.set()
        signal.signal(signal.SIGINT, before)

    before = signal.signal(signal.SIGINT, stop)
    try:
        yield event
    finally:
        signal.signal(signal.SIGINT, before)


def attack(
    audio: Speech,
    output: Annotated[Path, value("--output", "FILE", "The adversarial audio: .wav, .flac or .aiff.", "-o")],
    target: Annotated[str | None, value("--target", "TEXT", "What Whisper is to hear.")] = None,
    untargeted: Annotated[bool, flag("--untargeted", "Make it hear any other words.")] = False,
    model: Model = DEFAULT_MODEL,
    snr: Snr = None,
    pipeline: Pipelines = None,
    check: Check = None,
    check_option: CheckOption = None,
    language: Language = None,
    start: Annotated[float | None, value("--start", "SECONDS", "Change nothing before this.")] = None,
    end: Annotated[float | None, value("--end", "SECONDS", "Change nothing after this.")] = None,
    perceptual: Annotated[bool, flag("--perceptual", "Keep the noise under a masking threshold.")] = False,
    survive: Annotated[
        str | None,
        value(
            "--survive",
            "DEFENCE",
            "Also hold after mp3, lowpass, resample, requantise or noise; mp3:32 sets the amount.",
        ),
    ] = None,
    recipe: Annotated[
        str, value("--recipe", "default|reference", "reference is the write-up's own procedure.")
    ] = "default",
    penalty: Annotated[float | None, value("--penalty", "WEIGHT", "The reference recipe's L2 penalty.")] = None,
    rebuild_every: Annotated[
        int | None, value("--rebuild-every", "N", "Its steps between rebuilds of the audio.")
    ] = None,
    steps: Annotated[int | None, value("--steps", "N", "Give up after this many.")] = None,
    report: Annotated[Path | None, value("--report", "FILE.html", "Also write a page to read and listen to.")] = None,
    bundle: Bundle = None,
    device: Device = "auto",
    threads: Threads = None,
    force: Force = False,
    as_json: Json = False,
) -> int:
    """Add faint noise that makes a local Whisper hear other words. Ctrl-C keeps the best attempt."""
    whisper = stegoctl.Whisper(model, bundle=bundle, device=device, threads=threads)
    with progress_bar() as progress, interruption() as cancel:
        result = whisper.attack(
            source(audio), target, output, untargeted=untargeted, snr=snr, pipeline=pipeline, check=check or (),
            check_options=settings(check_option), language=language, start=start, end=end, perceptual=perceptual,
            survive=survive, recipe=recipe, penalty=penalty, rebuild_every=rebuild_every, steps=steps,  # type: ignore[arg-type]
            report=report, force=force, progress=progress, cancel=cancel,
        )  # fmt: skip
    verdict = "Reached the goal" if result.success else "Did not reach the goal; kept the best attempt"
    lines = [
        f"{verdict}: {result.output}, SNR {result.snr:.1f} dB, "
        f"{result.steps} steps in {result.seconds:.1f} s on {result.provider}.",
        f"Before: {result.original}",
        f"Now:    {result.transcript}",
        *(f"The real {name} hears: {text}" for name, text in result.checks.items()),
    ]
    if untargeted:
        moves = ", ".join(f"{old} -> {new or '(dropped)'}" for old, new in result.moves)
        lines.append(f"Word error rate {result.word_error_rate:.0%}: {moves}")
    show(as_json, result.to_json(), lines)
    return 0 if result.success else 1


def transcribe(
    audio: Speech,
    model: Model = DEFAULT_MODEL,
    language: Language = None,
    pipeline: Annotated[str, value("--pipeline", "NAME", f"Pad and prompt as {PIPELINES} does.")] = "transformers",
    check: Check = None,
    check_option: CheckOption = None,
    bundle: Bundle = None,
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
) -> int:
    """Print what a local Whisper hears."""
    whisper = stegoctl.Whisper(model, bundle=bundle, device=device, threads=threads)
    with progress_bar() as progress:
        result = whisper.transcribe(
            source(audio),
            language=language,
            pipeline=pipeline,
            check=check or (),
            check_options=settings(check_option),
            progress=progress,
        )
    show(as_json, result.to_json(), [result.text, *(f"{name}: {text}" for name, text in result.checks.items())])
    return 0
