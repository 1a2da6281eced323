"""The command line, a real server and scratch inputs, for the benchmarks of speed."""

import argparse
import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psutil
import soundfile

from common import CLIP, save, song

ROOT, SCRATCH = Path(__file__).parent.parent, Path(tempfile.mkdtemp())
CLI = sys.executable, "-m", "stegoctl"
PICTURE = ROOT / "examples/media/pictures/astronaut.jpg"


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


def run_parts(description: str, name: str, *functions) -> None:
    parts = {part.__name__.replace("_", "-"): part for part in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("track", type=Path, help="music of 5 minutes or more")
    parser.add_argument("parts", nargs="+", choices=parts)
    options = parser.parse_args()
    try:
        for part in options.parts:
            save(f"{name}-{part}", parts[part](options.track))
    finally:
        shutil.rmtree(SCRATCH)
