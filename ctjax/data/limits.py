"""Sizes far above real use, past which input is refused before memory is taken."""

import math

MAX_SIDE = 8192  # pixels; clinical matrices end at 2048
MAX_SLICES = 20_000
MAX_VOXELS = 2**32  # 16 GiB as float32: 16,384 slices of 512 x 512, or 4,096 of 1024 x 1024
MAX_FILES = 100_000  # under a folder that is read as one series; an index has no such limit
MAX_TABLE_BYTES = 2**30  # tens of millions of rows


def excess(shape: tuple[int, ...]) -> str:
    """Says how a (slice, row, col) shape passes the limits, or returns "" if it does not."""
    n_slices, rows, cols = shape
    if max(rows, cols) > MAX_SIDE:
        return f"{rows:,} x {cols:,} pixels, where the limit is {MAX_SIDE:,} a side"
    if n_slices > MAX_SLICES or math.prod(shape) > MAX_VOXELS:
        return (
            f"{n_slices:,} slices of {rows} x {cols}, where the limits are {MAX_SLICES:,} slices and "
            f"{MAX_VOXELS:,} voxels"
        )
    return ""
