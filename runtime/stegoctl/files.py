"""Opening inputs, and writing outputs whole or not at all."""

import io
import os
import re
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from stegoctl.errors import InputError, OutputError, first_line

PathLike = str | os.PathLike[str]
Source = PathLike | bytes | BinaryIO
OWN_FILES = "/proc/self/fd"


def describe(source: object, otherwise: str) -> str:
    """What a message calls this input."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else otherwise


@contextmanager
def opened(source: Source) -> Iterator[BinaryIO]:
    """A binary stream over a path, bytes or an open file. A path is never treated as a URL."""
    if isinstance(source, bytes):
        yield io.BytesIO(source)
    elif isinstance(source, str | os.PathLike):
        try:
            stream = open(source, "rb")  # noqa: SIM115 - errors of the caller's block are not ours
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {os.fspath(source)}: {first_line(error)}") from error
        with stream:
            yield stream
    elif hasattr(source, "read") and not isinstance(source, io.TextIOBase):
        yield source
    else:
        raise InputError(f"expected a path, bytes or an open binary file, not {type(source).__name__}")


def read_bytes(source: Source, limit: int, name: str) -> bytes:
    """The whole of an input that may hold `limit` bytes at most."""
    data = bytearray()
    with opened(source) as stream:
        while len(data) <= limit and (piece := stream.read(1 << 20)):
            data += piece
    if len(data) > limit:
        raise InputError(f"{name} is larger than the limit of {limit / 2**20:g} MiB")
    return bytes(data)


def read_text(path: PathLike, limit: int = 256 << 20) -> str:
    """A UTF-8 text file, with or without a byte-order mark."""
    try:
        return read_bytes(path, limit, os.fspath(path)).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{os.fspath(path)} is not UTF-8 text; save it as UTF-8") from error


def files_in(folder: PathLike) -> list[Path]:
    """Every file below a folder in a stable order, without hidden ones."""
    root = Path(folder)
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")
    found = (path for path in root.rglob("*") if path.is_file())
    return sorted(p for p in found if not any(part.startswith(".") for part in p.relative_to(root).parts))


def safe_name(name: str) -> str:
    """A stranger's file name as one plain, visible path component that is valid on every system."""
    name = re.sub(r'[\x00-\x1f\x7f-\x9f<>:"|?*\u202a-\u202e\u2066-\u2069]', "_", re.split(r"[/\\]", name)[-1])
    name = re.sub(r"^(?=\.|(con|prn|aux|nul|com\d|lpt\d)(\.|$))", "_", name.rstrip(". "), flags=re.I)
    return name.encode(errors="replace")[-255:].decode(errors="ignore") or "secret"


def check_output(path: PathLike, force: bool) -> Path:
    """Refuse an output that could not be written, before any work is spent on it."""
    target = Path(path)
    if target.is_dir():
        raise OutputError(f"{target} is a folder; name a file")
    if os.path.lexists(target) and not force:
        raise OutputError(f"{target} already exists; add --force to replace it")
    if target.exists() and not target.is_file():
        raise OutputError(f"{target} is not a regular file")
    if not target.parent.is_dir():
        raise OutputError(f"cannot write {target}: there is no folder {target.parent}")
    with writing(target):
        probe = _beside(target)
        probe.touch()
        probe.unlink()
    return target


def make_folder(path: PathLike) -> Path:
    with writing(path):
        Path(path).mkdir(parents=True, exist_ok=True)
    return Path(path)


@contextmanager
def writing(what: PathLike) -> Iterator[None]:
    """Name `what` in the error for a full disk or a missing permission."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {os.fspath(what)}: {first_line(error)}") from error


def _beside(target: Path) -> Path:
    return target.with_name(f".stegoctl-{secrets.token_hex(6)}.part")


@contextmanager
def _created(path: Path) -> Iterator[BinaryIO]:
    """On Linux the file gets its name only when it is whole, so that even a kill leaves nothing behind."""
    descriptor = None
    if sys.platform == "linux" and os.path.isdir(OWN_FILES):
        with suppress(OSError):  # Not every file system has nameless files.
            descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    with open(path, "xb") if descriptor is None else open(descriptor, "wb") as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())
        if descriptor is not None:
            os.link(f"{OWN_FILES}/{descriptor}", path, src_dir_fd=descriptor)  # That argument makes it follow the link.


def write_atomically(path: PathLike, content: bytes | BinaryIO, force: bool = False) -> Path:
    """Put `content` at `path` in one step. A replaced file keeps its permissions."""
    target = check_output(path, force).resolve()
    scratch = _beside(target)
    try:
        with writing(path), opened(content) as source:
            with _created(scratch) as stream:
                if target.exists():
                    os.chmod(scratch if scratch.exists() else stream.fileno(), stat.S_IMODE(target.stat().st_mode))
                source.seek(0)
                shutil.copyfileobj(source, stream)
            scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
    return Path(path)
