"""Each command through the CLI, Python and HTTP, on a small input and a large one; then scale and load."""

import argparse
import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import psutil
import soundfile
from PIL import Image

import stegoctl
from common import CLIP, LIBRIVOX, ffmpeg, process, save, song, timed

ROOT, SCRATCH = Path(__file__).parent.parent, Path(tempfile.mkdtemp())
CLI = sys.executable, "-m", "stegoctl"
PICTURE = ROOT / "examples/media/pictures/astronaut.jpg"
TARGET = "The library opens at nine tomorrow."


@contextlib.contextmanager
def serving(*options: str):
    with subprocess.Popen([*CLI, "serve", "--port", "0", "--json", *options], stdout=subprocess.PIPE) as server:
        try:
            with httpx.Client(
                base_url=json.loads(server.stdout.readline())["url"], timeout=600, trust_env=False
            ) as client:
                yield client, psutil.Process(server.pid)
        finally:
            server.terminate()


def post(client: httpx.Client, route: str, audio: bytes, secret: bytes | None = None, **fields) -> httpx.Response:
    return client.post(
        route, files={"audio": audio} | ({"secret": secret} if secret else {}), data=fields
    ).raise_for_status()


def short(track: Path) -> Path:
    soundfile.write(
        SCRATCH / "clip.wav", soundfile.read(song(track, SCRATCH / "song.wav"), CLIP, 441_000)[0].mean(1), 44_100
    )
    return SCRATCH / "clip.wav"


def interfaces(track: Path) -> list[dict]:
    rows, stego, whisper = [], stegoctl.Stego(), stegoctl.Whisper()
    large = SCRATCH / "large.png"
    Image.open(PICTURE).resize((810, 810), Image.Resampling.BICUBIC).save(large)
    speech = sorted(LIBRIVOX.glob("*.wav"))
    soundfile.write(SCRATCH / "talk.wav", np.concatenate([soundfile.read(path)[0] for path in speech * 2]), 16_000)

    def row(name: str, size: str, command: list, python, http, repeats: int = 1) -> None:
        seconds, megabytes, _ = min(process(*CLI, *command) for _ in range(repeats or 1))
        rows.append(
            {
                "command": name,
                "input": size,
                "CLI": seconds,
                "CLI MB": round(megabytes),
                "Python": timed(python, repeats),
                "HTTP": timed(http, repeats),
            }
        )

    def attack_over_http(audio: bytes) -> None:
        job = post(client, "/attacks", audio, target=TARGET).json()["id"]
        while client.get(f"/attacks/{job}").json()["state"] in ("queued", "running"):
            time.sleep(0.1)

    def hiding(size: str, cover: Path, picture: Path, repeats: int) -> None:
        audio, out, back = cover.read_bytes(), SCRATCH / "out.wav", SCRATCH / "back.png"
        for mode in ({}, {"robust": True})[: 1 + (size != "1.5 s")]:
            flags = [f"--{name}" for name in mode]
            row(
                " ".join(["hide", *flags]),
                size,
                ["hide", cover, picture, "-o", out, "--force", *flags],
                lambda mode=mode: stego.hide(cover, picture, out, force=True, **mode),
                lambda mode=mode: post(client, "/hide", audio, picture.read_bytes(), **mode),
                repeats,
            )
            row(
                "reveal" + " (robust)" * bool(mode),
                size,
                ["reveal", out, "-o", back, "--force"],
                lambda: stego.reveal(out, back, force=True),
                lambda: post(client, "/reveal", out.read_bytes()),
                repeats,
            )
        row(
            "capacity",
            size,
            ["capacity", cover],
            lambda: stego.capacity(cover),
            lambda: post(client, "/capacity", audio),
            repeats,
        )

    with serving("--model", whisper.name) as (client, _):
        hiding("1.5 s", short(track), PICTURE, 5)
        hiding("30 s", SCRATCH / "song.wav", PICTURE, 3)
        hiding("300 s, 810x810", song(track, SCRATCH / "long.wav", 300), large, 1)
        for size, clip in (("3 s", speech[1]), ("49 s", SCRATCH / "talk.wav")):
            row(
                "transcribe",
                size,
                ["transcribe", clip],
                lambda clip=clip: whisper.transcribe(clip),
                lambda clip=clip: post(client, "/transcribe", clip.read_bytes()),
                3,
            )
        thirty = ffmpeg(SCRATCH / "talk.wav", SCRATCH / "thirty.wav", "-t", "30")
        for size, clip in (("3 s", speech[1]), ("30 s", thirty)):
            row(
                "attack",
                size,
                ["attack", clip, "--target", TARGET, "-o", SCRATCH / "adv.wav", "--force"],
                lambda clip=clip: whisper.attack(clip, TARGET),
                lambda clip=clip: attack_over_http(clip.read_bytes()),
                0,
            )
    return rows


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
    rows, out = [], SCRATCH / "out.wav"
    for minutes, flags in ((12, []), (120, []), (4, ["--robust"]), (40, ["--robust"])):
        cover = ffmpeg(
            song(track, SCRATCH / "unit.wav", 240),
            SCRATCH / "long.wav",
            "-af",
            f"aloop={minutes // 4 - 1}:{240 * 44_100}",
        )
        for command in (["hide", cover, PICTURE, "-o", out, *flags], ["reveal", out, "-o", SCRATCH / "back.png"]):
            seconds, megabytes, _ = process(*CLI, *command, "--force")
            rows.append(
                {
                    "command": " ".join([command[0], *flags]),
                    "minutes": minutes,
                    "seconds": seconds,
                    "MB": round(megabytes),
                }
            )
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


def main() -> None:
    parts = {part.__name__.replace("_", "-"): part for part in (interfaces, start_up, scale, follow, load)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("track", type=Path, help="music of 5 minutes or more")
    parser.add_argument("parts", nargs="+", choices=parts)
    options = parser.parse_args()
    for part in options.parts:
        save(f"speed-{part}", parts[part](options.track))


if __name__ == "__main__":
    main()
