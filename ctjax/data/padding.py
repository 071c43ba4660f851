"""The filler that scanners put outside the scan circle, declared or not."""

import numpy as np

from ctjax.data.volume import AIR_HU

# Noise in air does not reach this far down. Streaks from metal can, but not along the image's edge.
PADDING_BELOW_HU = -1500.0


def clear_padding(hu: np.ndarray, declared: np.ndarray | None = None) -> tuple[np.ndarray, float] | None:
    """Turns the padding of one slice (row, col) to air, in place, and returns its mask and old value.

    `declared` marks the pixels that hold the header's padding value.
    """
    mask = _undeclared(hu)
    if declared is not None and declared.any():
        value = hu.flat[declared.argmax()]
        if abs(value - AIR_HU) > 100:  # otherwise it is air already, and cannot be told from clipped air
            # A value that tissue can have is padding only at the rim.
            declared = _from_the_sides(declared) if AIR_HU < value < 4000 else declared
            mask = declared if mask is None else mask | declared
    if mask is None or not mask.any():
        return None
    value = float(hu.flat[mask.argmax()])
    np.putmask(hu, mask, np.float32(AIR_HU))
    return mask, value


def _undeclared(hu: np.ndarray) -> np.ndarray | None:
    lowest = min(hu[0].min(), hu[-1].min(), hu[:, 0].min(), hu[:, -1].min())
    if lowest > PADDING_BELOW_HU:
        return None
    exact, low = hu == lowest, hu <= PADDING_BELOW_HU
    # Lossy compression and resampling smear the value.
    return exact if np.count_nonzero(exact) == np.count_nonzero(low) else exact | _from_the_sides(low)


def _from_the_sides(mask: np.ndarray) -> np.ndarray:
    """The runs of a mask that touch the left or right edge: all that lies outside a convex field."""
    left = np.logical_and.accumulate(mask, axis=1)
    return left | np.logical_and.accumulate(mask[:, ::-1], axis=1)[:, ::-1]
