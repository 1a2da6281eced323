"""Readying a sound file's bytes for FFmpeg, where it would misread them or not read them at all."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from stegoctl.errors import InputError
from stegoctl.files import writing
from stegoctl.track import scratch_file

MAX_PIPED = 16 << 30


@contextmanager
def rewindable(stream: BinaryIO, name: str) -> Iterator[BinaryIO]:
    """An MP4's index mostly comes last, so one from a pipe is stored first."""
    if stream.seekable() or not hasattr(stream, "peek") or stream.peek(8)[4:8] != b"ftyp":
        yield stream
        return
    with scratch_file() as stored:
        while piece := stream.read(1 << 20):
            if stored.tell() > MAX_PIPED:
                raise InputError(f"{name} is larger than the limit of {MAX_PIPED >> 30} GiB for a piped MP4")
            with writing("a temporary file"):
                stored.write(piece)
        stored.seek(0)
        yield stored


class Unnamed(io.RawIOBase):
    """Hides the file's name from FFmpeg, so that its content decides and a wrong extension cannot."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._start = stream, stream.tell() if stream.seekable() else 0

    def read(self, size: int = -1) -> bytes:
        return getattr(self._stream, "read1", self._stream.read)(size)  # A live pipe gives what it has.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._stream.seekable()

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._stream.seek(offset + self._start * (whence == os.SEEK_SET), whence) - self._start
        except (OSError, ValueError):
            return -1


def skip_stray_tag(stream: BinaryIO) -> None:
    """Some taggers put ID3 in front of any file. FFmpeg steps over it, but not in WAV, AIFF or MP4."""
    start, head = stream.tell(), stream.read(10)
    if head.startswith(b"ID3"):
        end = stream.seek(sum(byte << 7 * place for place, byte in enumerate(head[:5:-1])), os.SEEK_CUR)
        if re.match(rb"RIFF|RF64|FORM|....ftyp", stream.read(8), re.S):
            start = end
    stream.seek(start)


def check_size(stream: BinaryIO, name: str, excerpt: bool) -> None:
    start = stream.tell()
    head = stream.read(28)
    size = stream.seek(0, os.SEEK_END) - start
    stream.seek(start + max(size - 2**16, 0))
    page = b"OggS\0" + stream.read().rpartition(b"OggS\0")[2]
    stream.seek(start)
    if not head:
        raise InputError(f"{name} is empty")
    # FFmpeg reads a cut Ogg or WAV as a shorter one.
    if (
        head[:4] == b"OggS"
        and not excerpt
        and (len(page) < 27 or len(page) < 27 + page[26] + sum(page[27:][: page[26]]))
    ):
        raise InputError(f"{name} is truncated: its last page is cut")
    # Sizes near 2**31 and 2**32 are a pipe's placeholders.
    stated = int.from_bytes({b"RIFF": head[4:8], b"RF64": head[20:28]}.get(head[:4], b""), "little")
    if head[8:12] == b"WAVE" and size < stated and not stated % 2**31 >= 0x7FFF0000 and stated >> 16 != 0x8000:
        raise InputError(f"{name} is truncated: it holds {size} bytes of {stated + 8}")
