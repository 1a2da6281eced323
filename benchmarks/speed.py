"""Start-up, hours of audio, an endless stream, and a server under load."""

import contextlib
import io
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import soundfile
from PIL import Image

import stegoctl
from common import ffmpeg, process, song, timed
from running import CLI, PICTURE, SCRATCH, post, run_parts, serving, short


def start_up(track: Path) -> list[dict]:
    """With the default model beside the full-width WS-Replicate in PyTorch eager, both in memory."""
    import torch

    from stegoctl_training import config
    from stegoctl_training.checkpoints import Run

    stego, audio, pixels = (
        stegoctl.Stego(),
        soundfile.read(short(track), dtype="int16"),
        np.asarray(Image.open(PICTURE)),
    )
    ours = timed(lambda: stego.reveal(stego.hide(audio, pixels).audio), 20)
    model = Run.start(config.load("paper-2023")).model.eval()
    with torch.inference_mode():
        theirs = timed(
            lambda: model.reveal(
                model.hide(
                    torch.tensor(audio[0][None] / np.float32(32768)),
                    torch.tensor(pixels).permute(2, 0, 1)[None].float(),
                )
            )
        )

    def search() -> None:
        with contextlib.suppress(stegoctl.NothingFound):
            stego.reveal(SCRATCH / "song.wav")

    importing = "import time; t = time.perf_counter(); import stegoctl; print(time.perf_counter() - t)"
    return [
        {"measure": "hide and reveal in memory", "seconds": ours, "WS-Replicate": theirs, "ratio": theirs / ours},
        {"measure": "searching 30 s in vain", "seconds": timed(search)},
        {"measure": "--help", "seconds": float(np.median([process(*CLI, "--help")[0] for _ in range(5)]))},
        {"measure": "import stegoctl", "seconds": float(process(sys.executable, "-c", importing)[2])},
    ]


def scale(track: Path) -> list[dict]:
    rows, out, huge = [], SCRATCH / "out.wav", SCRATCH / "huge.jpg"
    Image.open(PICTURE).resize((8000, 6000), Image.Resampling.BICUBIC).save(huge)
    cases = [(minutes, PICTURE, flags) for flags in ([], ["--robust"]) for minutes in (12, 120)] + [(4, huge, [])]
    for minutes, picture, flags in cases:
        loop = f"aloop={minutes // 4 - 1}:{240 * 44_100}"
        cover = ffmpeg(song(track, SCRATCH / "unit.wav", 240), SCRATCH / "long.wav", "-af", loop)
        for command in (["hide", cover, picture, "-o", out, *flags], ["reveal", out, "-o", SCRATCH / "back.png"]):
            seconds, megabytes, _ = process(*CLI, *command, "--force")
            about = {"command": " ".join([command[0], *flags]), "minutes": minutes, "picture": picture.name}
            rows.append(about | {"seconds": seconds, "MB": round(megabytes)})
    for path in (cover, out):
        path.unlink()
    return rows


def follow(track: Path) -> list[dict]:
    """An hour of MP3 with a new payload every 30 s, on one core."""
    songs = [
        stegoctl.hide(song(track, SCRATCH / "song.wav"), PICTURE, format="mp3", bitrate=128).audio for _ in range(6)
    ]
    command = [*CLI, "reveal", "--follow", "-", "--output-dir", SCRATCH / "art", "--threads", "1"]
    rows, began = [], time.perf_counter()
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, preexec_fn=lambda: os.sched_setaffinity(0, {0})
    ) as receiver:
        for index in range(1, 121):
            receiver.stdin.write(songs[index % len(songs)])
            if index in (10, 30, 60, 120):
                rows.append(
                    {
                        "minutes": index // 2,
                        "seconds": time.perf_counter() - began,
                        "MB": psutil.Process(receiver.pid).memory_info().rss >> 20,
                    }
                )
    return [*rows, {"pictures": len(list((SCRATCH / "art").iterdir())), "songs": len(songs)}]


def load(track: Path) -> list[dict]:
    """16 clients hide and reveal for a minute, each checking that it gets its own picture back."""
    audio, stego = short(track).read_bytes(), stegoctl.Stego(threads=1)
    pictures = [(path.read_bytes(), np.asarray(Image.open(path), float)) for path in sorted(PICTURE.parent.iterdir())]

    def rate(round_trip, clients: int, seconds: int) -> tuple[float, int]:
        def one(index: int) -> list[bool]:
            secret, pixels = pictures[index % len(pictures)]
            wrong = []
            while time.perf_counter() < began + seconds:
                wrong.append(np.abs(np.asarray(Image.open(io.BytesIO(round_trip(secret)))) - pixels).mean() > 4)
            return wrong

        began = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            answers = np.concatenate(list(pool.map(one, range(clients))))
        return len(answers) / (time.perf_counter() - began), int(answers.sum())

    own, _ = rate(lambda secret: stego.reveal(stego.hide(audio, secret).audio).content(), os.cpu_count(), 15)
    rows = []
    with serving() as (client, server):
        for _ in range(4):
            served, wrong = rate(
                lambda secret: post(client, "/reveal", post(client, "/hide", audio, secret).content).content, 16, 15
            )
            rows.append(
                {
                    "round trips a second": served,
                    "library": own,
                    "share": served / own,
                    "wrong": wrong,
                    "MB": server.memory_info().rss >> 20,
                }
            )
    return rows


if __name__ == "__main__":
    run_parts(__doc__, "speed", start_up, scale, follow, load)
