"""What the benchmarks share: their inputs, their measures, and where figures are saved."""

import argparse
import json
import os
import platform
import subprocess
import time
from pathlib import Path

import numpy as np
import soundfile
import soxr
from PIL import Image, ImageOps
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

RESULTS = Path(__file__).parent / "results"
CLIP = 67_522
LIBRIVOX = Path("/usr/share/pocketsphinx/test/data/librivox")


def arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="a folder with images/eval, images/train, music and speech")
    return parser


def pictures(data: Path, full: bool = False) -> list[Image.Image]:
    whole = [Image.open(path).convert("RGB") for path in sorted((data / "images/eval").iterdir())]
    return whole if full else [ImageOps.fit(image, (256, 256), Image.Resampling.LANCZOS) for image in whole]


def long_tracks(data: Path) -> list[Path]:
    return [path for path in sorted((data / "music").glob("*.ogg")) if soundfile.info(path).duration >= 30]


def ffmpeg(source: Path, target: Path, *options: str) -> Path:
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-y", "-i", source, *options, target], check=True)
    return target


def short_clip(track: Path, target: Path) -> Path:
    samples, rate = soundfile.read(track, CLIP, 10 * 44_100)
    soundfile.write(target, samples.mean(1), rate, "PCM_16")
    return target


def song(track: Path, target: Path, seconds: int = 30) -> Path:
    return ffmpeg(track, target, "-t", str(seconds), "-ar", "44100", "-ac", "2", "-vn")


def quality(secret: Image.Image, revealed: Image.Image | None) -> tuple[float, float]:
    """PSNR and SSIM at the secret's size. A picture that did not come back counts as flat grey."""
    revealed = revealed or Image.new("RGB", secret.size, "grey")
    first, second = np.asarray(secret), np.asarray(revealed.resize(secret.size, Image.Resampling.LANCZOS))
    with np.errstate(divide="ignore"):
        return min(peak_signal_noise_ratio(first, second), 100), structural_similarity(first, second, channel_axis=2)


def snr(cover: Path, result: Path) -> float:
    before, after = soundfile.read(cover)[0], soundfile.read(result)[0]
    return float(10 * np.log10((before**2).sum() / ((after - before) ** 2).sum()))


def mos(cover: Path, result: Path) -> float:
    """Zimtohrli's, at 48 kHz, averaged over the channels."""
    import zimtohrli

    before, after = (
        soxr.resample(*soundfile.read(p, dtype="float32", always_2d=True), 48_000).T for p in (cover, result)
    )
    return float(np.mean([zimtohrli.mos_from_signals(a.copy(), b.copy()) for a, b in zip(before, after, strict=True)]))


def timed(work, repeats: int = 5) -> float:
    """The median of some runs in seconds, after one to warm up. With no repeats, that one counts."""
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return float(np.median(times[1:] or times))


def process(*command: object) -> tuple[float, float, str]:
    """A whole process's seconds and peak megabytes, by GNU time, and what it printed."""
    ran = subprocess.run(["time", "-f", "%e %M", *map(str, command)], capture_output=True, text=True)
    assert ran.returncode in (0, 1), ran.stderr
    seconds, kilobytes = ran.stderr.splitlines()[-1].split()
    return float(seconds), int(kilobytes) / 1024, ran.stdout


def save(name: str, rows: list[dict]) -> None:
    """Print the rows as a table, and keep them in results/."""
    rows = [
        {k: round(float(v), 3) if isinstance(v, float | np.floating) else v for k, v in row.items()} for row in rows
    ]
    columns = list(dict.fromkeys(key for row in rows for key in row))
    for cells in (columns, ["---"] * len(columns), *([row.get(key, "") for key in columns] for row in rows)):
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    RESULTS.mkdir(exist_ok=True)
    lines = ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    machine = json.dumps(f"{platform.machine()}, {os.cpu_count()} cores")
    (RESULTS / f"{name}.json").write_text(f'{{"machine": {machine}, "rows": [\n{lines}\n]}}\n')
