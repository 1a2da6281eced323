"""The package's own errors. Each message is one line that names the cause."""

from collections.abc import Iterator
from contextlib import contextmanager


class StegoctlError(Exception):
    """Base of every error that the library raises on purpose."""

    exit_code = 2


class InputError(StegoctlError):
    """An input or an option cannot be used."""


class CapacityError(InputError):
    """The audio has no room for the secret."""


class OutputError(StegoctlError):
    """The output cannot be written."""


class ModelError(StegoctlError):
    """A bundle or a Whisper checkpoint is missing, damaged or of an unknown kind."""


class DeviceError(StegoctlError):
    """The execution provider that was asked for cannot be used."""


class NothingFound(StegoctlError):
    """The audio holds nothing, or holds it under a different key."""

    exit_code = 1


class TooDamaged(StegoctlError):
    """Something is hidden in the audio, but it cannot be read."""

    exit_code = 1


class Cancelled(StegoctlError):
    """The caller's cancel event was set."""

    exit_code = 1


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in one of ours."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0]


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import into a message that names the extra to install."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the '{extra}' extra ({error.name} is missing): "
            f'run pip install ".[{extra}]" in a clone of stegoctl'
        ) from error
