"""Reading what is to be hidden."""

import os
from pathlib import Path

from PIL import Image

from stegoctl.errors import InputError
from stegoctl.files import describe, read_bytes
from stegoctl.pictures import NotAPicture, PictureInput, read_picture
from stegoctl.stego.contents import MAX_FILE, File
from stegoctl.track import Track

SecretInput = PictureInput | File


def read_secret(secret: SecretInput | None, exact: bool, cover: Track | None = None) -> Image.Image | File:
    """None stands for the cover art in the audio's own tags."""
    if secret is None:
        if not (cover and cover.art):
            raise InputError(f"{cover.name if cover else 'the audio'} has no cover art in its tags")
        secret = cover.art
    if isinstance(secret, File):
        if not isinstance(secret.data, bytes):
            raise InputError("a File's data must be bytes")
        return File(secret.name, read_bytes(secret.data, MAX_FILE, secret.name))
    if exact:
        name = Path(describe(secret, "secret")).name
        return File(name, read_bytes(secret, MAX_FILE, name))  # type: ignore[arg-type]
    try:
        return read_picture(secret)
    except NotAPicture as error:
        raise InputError(f"{error}; add --exact to hide any file's own bytes") from error


def refuse_swapped(audio: object) -> None:
    """Name the likeliest cause when the audio turns out to be a picture."""
    if isinstance(audio, str | os.PathLike) and os.path.isfile(audio):
        try:
            read_picture(audio)
        except InputError:
            return
        raise InputError(f"{audio} is a picture, not audio: the arguments are swapped, and the audio comes first")
