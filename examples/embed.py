"""One loaded object, shared by threads, with no file written: embed.py AUDIO PICTURE..."""

import sys
from concurrent.futures import ThreadPoolExecutor

import stegoctl

stego = stegoctl.Stego(threads=1)
key = stegoctl.Key.from_passphrase("an example passphrase")


def round_trip(picture: str) -> str:
    try:
        hidden = stego.hide(sys.argv[1], picture, key=key, format="flac")
        return f"{picture}: {stego.reveal(hidden.audio, key=key).size} at {hidden.psnr:.1f} dB"
    except stegoctl.StegoctlError as error:
        return f"failed: {error}"


with ThreadPoolExecutor(2) as pool:
    print(*pool.map(round_trip, sys.argv[2:]), sep="\n")
