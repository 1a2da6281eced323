"""Random graphics that stand for logos, covers, screenshots and text."""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont


def draw_picture(rng: np.random.Generator, side: int, backdrop: Image.Image | None = None) -> Image.Image:
    palette = [tuple(colour) for colour in rng.integers(0, 256, (4, 3)).tolist()] + [(0, 0, 0), (255, 255, 255)] * 2

    def colour() -> tuple[int, ...]:
        return palette[rng.integers(len(palette))]

    size = side * int(rng.integers(1, 3))  # Twice the size gives smooth edges once scaled down.
    image = backdrop.resize((size, size)) if backdrop else Image.new("RGB", (size, size), colour())
    pen = ImageDraw.Draw(image)
    for _ in range(rng.integers(0, 9)):
        box = np.sort(rng.integers(-size // 4, size * 5 // 4, (2, 2)), axis=0).ravel().tolist()
        shape, width = rng.integers(3), int(rng.integers(1, 5))
        if shape == 2:
            pen.line(rng.integers(0, size, 6).tolist(), colour(), width)
        else:
            (pen.rectangle, pen.ellipse)[shape](box, colour() if rng.random() < 0.6 else None, colour(), width)
    height = int(rng.choice([10, 12, 16, 24, 48])) * size // side
    font, ink, (left, top) = ImageFont.load_default(height), colour(), rng.integers(-8, size // 2, 2).tolist()
    for line in range(rng.integers(0, 10)):
        text = "".join(rng.choice(list(string.ascii_letters + string.digits + " " * 12), rng.integers(3, 30)))
        pen.text((left, top + line * height * 1.3), text, ink, font)
    return image.resize((side, side), Image.Resampling.LANCZOS)
