"""Sizes far above real use, past which input is refused before memory is taken."""

import math

MAX_SIDE = 8192  # pixels; clinical matrices end at 2048
MAX_SLICES = 20_000
MAX_VOXELS = 2**32  # 16 GiB as float32: 16,384 slices of 512 x 512, or 4,096 of 1024 x 1024
MAX_TABLE_BYTES = 2**30  # the RSNA 2019 label file, the largest known, is about an eighth of this


def check_size(shape: tuple[int, ...], what: str) -> None:
    """Refuses a (slice, row, col) shape past the limits. `what` starts the message."""
    n_slices, rows, cols = shape
    if max(rows, cols) > MAX_SIDE:
        raise ValueError(f"{what} claims {rows:,} x {cols:,} pixels; the limit is {MAX_SIDE:,} a side.")
    if n_slices > MAX_SLICES or math.prod(shape) > MAX_VOXELS:
        raise ValueError(
            f"{what} claims {n_slices:,} slices of {rows} x {cols}; the limits are {MAX_SLICES:,} slices and "
            f"{MAX_VOXELS:,} voxels. Split it into parts."
        )
