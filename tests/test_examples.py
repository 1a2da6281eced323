"""The programs in examples/, and the commands in the docs."""

import os
import re
import runpy
import shutil
import sys

import pytest
from fastapi.testclient import TestClient

import stegoctl
from stegoctl.bundles import SHIPPED
from support import COFFEE, ROOT, SONG, made_by_setup, psnr, succeed

EXAMPLES = ROOT / "examples"


def test_embedding(clip):
    lines = succeed(sys.executable, EXAMPLES / "embed.py", clip, COFFEE, SONG).decode().splitlines()
    assert "(256, 256) at 4" in lines[0] and lines[1].startswith("failed")


def test_radio(marked):
    assert succeed(sys.executable, EXAMPLES / "radio.py", input=marked.read_bytes()).endswith(b"layer 3 of 3\n")


def test_mounted(clip):
    client = TestClient(runpy.run_path(str(EXAMPLES / "mounted.py"))["app"], "http://localhost")
    assert "Drop a song" in client.get("/stego/").text
    assert client.post("/stego/capacity", files={"audio": clip.read_bytes()}).json()["channels"] == 1


def test_node_reveals_with_the_pixinwav_bundle(clip, tmp_path):
    made_by_setup("examples/node/node_modules")
    hidden = stegoctl.hide(clip, COFFEE, tmp_path / "out.wav", bundle="pixinwav")
    succeed("node", EXAMPLES / "node/reveal.js", SHIPPED / "pixinwav", hidden.output, tmp_path / "back.png")
    assert psnr(COFFEE, stegoctl.pictures.read_picture(tmp_path / "back.png")) == pytest.approx(hidden.psnr, abs=0.1)


@pytest.mark.parametrize("page", ["hiding", "python"])
def test_the_quick_pages_run_as_written(page, tmp_path):
    shutil.copytree(EXAMPLES / "media", tmp_path / "examples/media")
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S)
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    for language, code in blocks:
        succeed(
            *(("bash", "-euo", "pipefail") if language == "sh" else (sys.executable,)),
            "-c",
            code,
            cwd=tmp_path,
            env=environment,
        )
    assert blocks


def test_every_option_in_the_docs_exists(cli):
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        code = "".join(page.read_text().split("```")[1::2])
        for command, rest in re.findall(r"^(?:\$ )?stegoctl ((?:export )?[a-z]+)(.*)", code, re.M):
            known = cli(*command.split(), "--help")
            assert known.code == 0 and set(re.findall(r"--[a-z-]+", rest.split("|")[0])) <= set(
                re.findall(r"--[a-z-]+", known.out)
            )
