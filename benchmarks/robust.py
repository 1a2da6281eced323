"""Robust mode: 256x256 in 30 s of each track, damaged by ffmpeg; long tracks; false alarms."""

import tempfile
from collections import defaultdict
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile

import stegoctl
from common import arguments, ffmpeg, mos, pictures, quality, save, snr, song

MP3 = ["-b:a", "128k"]
ROOM = "highpass=f=120,lowpass=f=9000,aecho=0.8:0.8:11|23|37|61:0.5|0.35|0.25|0.15"
CODECS = {
    "MP3 128k": ("mp3", MP3),
    "AAC 128k": ("m4a", ["-b:a", "128k"]),
    "Opus 96k": ("opus", ["-b:a", "96k"]),
    "Vorbis q4": ("ogg", ["-q:a", "4"]),
    "MP3 64k": ("mp3", ["-b:a", "64k"]),
}
FILTERS = {  # Each is followed by MP3 128k.
    "gain -12 dB": "volume=-12dB",
    "gain +3 dB": "volume=3dB,aformat=s16",
    "loudness normalisation": "loudnorm,aresample=44100",
    "48 kHz": "aresample=48000",
    "32 kHz": "aresample=32000",
    "mono": "pan=mono|c0=0.5*c0+0.5*c1",
    "0.37 s added": "adelay=370:all=1",
    "0.37 s cut": "atrim=start=0.37",
    "drift +100 ppm": "aresample=440000,asetrate=440044,aresample=44100",
    "drift -100 ppm": "aresample=440000,asetrate=439956,aresample=44100",
    "80 Hz high-pass": "highpass=f=80",
    "limiter": "volume=6dB,alimiter=limit=0.5",
}
HARSH = {  # Where it breaks. These stay lossless.
    "speed +0.1%": "aresample=440000,asetrate=440440,aresample=44100",
    "tempo +2%": "atempo=1.02",
    "multiband compression": "mcompand",
    "loudspeaker and room": ROOM,
}


def revealed(path: Path):
    try:
        return stegoctl.reveal(path).picture
    except (stegoctl.NothingFound, stegoctl.TooDamaged):
        return None


def damaged(cover: Path, marked: Path, scratch: Path):
    for name, (suffix, options) in CODECS.items():
        yield name, ffmpeg(marked, scratch / f"damaged.{suffix}", *options)
    for name, chain in FILTERS.items():
        yield name, ffmpeg(marked, scratch / "damaged.mp3", "-filter_complex", chain, *MP3)
    other = str(ffmpeg(cover, scratch / "other.wav", "-af", "areverse", "-t", "6"))  # The songs on either side.
    fades = "[1][0]acrossfade=d=3[start];[start][2]acrossfade=d=3"
    yield (
        "3 s crossfades",
        ffmpeg(marked, scratch / "damaged.mp3", "-i", other, "-i", other, "-filter_complex", fades, *MP3),
    )
    for name, chain in HARSH.items():
        yield name, ffmpeg(marked, scratch / "damaged.wav", "-af", chain)
    samples, rate = soundfile.read(marked)
    for level in (40, 30, 20):
        noise = np.random.default_rng(0).normal(0, samples.std() * 10 ** (-level / 20), samples.shape)
        soundfile.write(scratch / "damaged.wav", samples + noise, rate, "FLOAT")
        yield f"white noise at {level} dB", scratch / "damaged.wav"


def false_alarms(tracks: list[Path], marked: list[Path], count: int) -> dict:
    """Clips of 3 to 12 s. Half are unmarked, and half are marked and read under another key each."""
    rng, reported = np.random.default_rng(0), 0
    sources = [soundfile.read(path, dtype="int16")[0] for path in (*tracks, *marked)]
    for index in range(count):
        samples, length = sources[index % len(sources)], int(rng.uniform(3, 12) * 44_100)
        start = rng.integers(len(samples) - length) if index % 4 else 0
        key = stegoctl.Key(rng.bytes(32)) if index % len(sources) >= len(tracks) else None
        try:
            stegoctl.reveal((samples[start : start + length], 44_100), key=key)
            reported += 1
        except stegoctl.StegoctlError as error:
            reported += not isinstance(error, stegoctl.NothingFound)
    return {"measure": f"reports in {count} clips with nothing to find", "mean": reported}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("tracks", type=Path, nargs="+", help="music of 2 minutes or more")
    parser.add_argument("--long", type=int, default=10, help="how many of them to mark for 2 minutes as well")
    parser.add_argument("--clips", type=int, default=1000)
    options, scratch = parser.parse_args(), Path(tempfile.mkdtemp())
    figures, covers, results = defaultdict(list), [], []
    for index, (track, secret) in enumerate(zip(options.tracks, cycle(pictures(options.data)))):
        cover, marked = song(track, scratch / f"cover{index}.wav"), scratch / f"marked{index}.wav"
        covers.append(cover), results.append(marked)
        figures["exact file, bit/s"].append(stegoctl.capacity(cover).robust.bits_per_second)
        stegoctl.hide(cover, secret, marked, robust=True)
        figures["audio SNR"].append(snr(cover, marked))
        figures["MOS"].append(mos(cover, marked))
        figures["no damage"].append(quality(secret, revealed(marked))[0])
        for name, path in damaged(cover, marked, scratch):
            figures[name].append(quality(secret, revealed(path))[0])
        if index < options.long:
            stegoctl.hide(
                song(track, scratch / "long.wav", 120), secret, scratch / "long-marked.wav", robust=True, force=True
            )
            whole = ffmpeg(scratch / "long-marked.wav", scratch / "long.mp3", *MP3)
            figures["2 minutes, MP3 128k"].append(quality(secret, revealed(whole))[0])
            cuts = (
                ffmpeg(whole, scratch / "cut.wav", "-ss", str(start), "-t", "30") for start in (0, 23.3, 51.7, 89.9)
            )
            figures["the worst of four 30 s cuts from that"].append(
                min(quality(secret, revealed(cut))[0] for cut in cuts)
            )
        print(track.name, {name: round(float(values[-1]), 2) for name, values in figures.items()}, flush=True)
    rows = [
        {"measure": name, "mean": np.mean(values), "worst": float(min(values)), "tracks": len(values)}
        for name, values in figures.items()
    ]
    save("robust", [*rows, false_alarms(covers, results, options.clips)])


if __name__ == "__main__":
    main()
