"""Named display windows, and a picture of a slice in one."""

import io
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

WINDOWS_HU = {
    "abdomen": (-160.0, 240.0),
    "lung": (-1350.0, 150.0),
    "brain": (0.0, 80.0),
    "bone": (-900.0, 2100.0),
    "full": (-1024.0, 3071.0),
}
"""Lowest and highest."""
Window = str | tuple[float, float]
_SIDE = 512


def window_limits(window: Window) -> tuple[float, float]:
    limits = WINDOWS_HU.get(window, ()) if isinstance(window, str) else tuple(np.ravel(window).tolist())
    if len(limits) != 2 or not -np.inf < limits[0] < limits[1] < np.inf:
        raise ValueError(f"window must be one of {list(WINDOWS_HU)} or (low, high) in HU, not {window!r}.")
    return limits


def picture(hu: np.ndarray, pixel_mm: tuple[float, float], window: Window, caption: str) -> Image:
    """In true proportion, with the window named in a strip below it."""
    from PIL import Image, ImageDraw

    (low, high), sides_mm = window_limits(window), np.multiply(hu.shape, pixel_mm)[::-1]
    width, height = (sides_mm / sides_mm.max() * max(_SIDE, *hu.shape)).round().clip(1).astype(int).tolist()
    grey = Image.fromarray(
        np.rint(255 * ((np.nan_to_num(hu) - low) / (high - low)).clip(0, 1)).astype(np.uint8)
    )
    page = Image.new("L", (max(width, 320), height + 18))
    page.paste(grey.resize((width, height), Image.Resampling.BILINEAR))
    name = f"{window} window, " if isinstance(window, str) else ""
    ImageDraw.Draw(page).text((4, height + 3), f"{caption}; {name}{low:g} to {high:g} HU", fill=255)
    return page


def png(image: Image) -> bytes:
    image.save(file := io.BytesIO(), "png")
    return file.getvalue()
