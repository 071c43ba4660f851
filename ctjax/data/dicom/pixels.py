"""From a frame's stored pixels to HU."""

import functools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom import encaps, uid
from pydicom.pixels import get_decoder

from ctjax.data import workers
from ctjax.data.dicom.frames import Frame, Storage
from ctjax.data.exclusions import DAMAGED, UnusableError
from ctjax.data.padding import clear_padding

_PLAIN = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian)


class Pixels(NamedTuple):
    hu: np.ndarray  # (slice, row, col)
    padding: np.ndarray | None
    padding_hu: float | None
    unwrapped: bool  # whether signed pixels were declared unsigned


def load(frames: Sequence[Frame]) -> Pixels:
    """Reads frames of one size, in threads: file reads and NumPy release the interpreter's lock."""
    shape = (len(frames), *frames[0].plane.shape)
    hu, padding = np.empty(shape, np.float32), np.zeros(shape, bool)  # untouched zeros take no memory
    pool = ThreadPoolExecutor(min(os.process_cpu_count() or 1, 16))
    try:
        fills, unwrapped = zip(*pool.map(_fill, frames, hu, padding), strict=True)
    finally:
        pool.shutdown(cancel_futures=True)
    fill_hu = next((fill for fill in fills if fill is not None), None)
    return Pixels(hu, None if fill_hu is None else padding, fill_hu, any(unwrapped))


def _fill(frame: Frame, hu: np.ndarray, padding: np.ndarray) -> tuple[float | None, bool]:
    words = _words(frame)
    stored = _stored(words, frame.storage)
    declared = _declared_padding(words, stored, frame.storage)
    wrapped = _is_wrapped(stored, frame)
    if wrapped:  # the top quarter of the range holds the negative values
        span = 2**frame.storage.bits_stored
        rim = stored == stored[0, 0] if stored[0, 0] == span - 2000 else declared
        stored, declared = np.where(stored >= 0.75 * span, stored.astype(np.int64) - span, stored), rim
    hu[:] = stored
    if frame.slope != 1:
        hu *= np.float32(frame.slope)
    if frame.intercept:
        hu += np.float32(frame.intercept)
    found = clear_padding(hu, declared)
    if found:
        padding[:] = found[0]
    return found[1] if found else None, wrapped


def _words(frame: Frame) -> np.ndarray:
    """(row, col) of whole storage words, in this machine's byte order."""
    storage, count = frame.storage, frame.plane.shape[0] * frame.plane.shape[1]
    order = ">" if storage.syntax == uid.ExplicitVRBigEndian else "<"
    dtype = np.dtype(f"{order}{'i' if storage.signed else 'u'}{storage.bits_allocated // 8}")
    start = frame.index * count * dtype.itemsize
    if storage.syntax in _PLAIN:
        words = np.fromfile(frame.path, dtype, count, offset=frame.offset + start)
    elif storage.syntax == uid.DeflatedExplicitVRLittleEndian:
        words = np.frombuffer(pydicom.dcmread(frame.path).PixelData, dtype, count, start)
    else:
        words = _decompressed(frame)
    if words.size != count:
        raise UnusableError(frame.path, DAMAGED, "it changed while it was being read")
    return words.astype(dtype.newbyteorder("="), copy=False).reshape(frame.plane.shape)


def _decompressed(frame: Frame) -> np.ndarray:
    storage = frame.storage
    options: dict[str, Any] = {
        "rows": frame.plane.shape[0],
        "columns": frame.plane.shape[1],
        "number_of_frames": 1,
        "samples_per_pixel": 1,
        "photometric_interpretation": "MONOCHROME2",
        "bits_allocated": storage.bits_allocated,
        "bits_stored": storage.bits_stored,
        "pixel_representation": int(storage.signed),
    }
    try:
        with frame.path.open("rb") as file:
            file.seek(frame.offset)
            data = encaps.encapsulate(
                [encaps.get_frame(file, frame.index, number_of_frames=storage.n_frames)]
            )
        # GDCM aborts the whole process on some damaged streams.
        return workers.isolated(functools.partial(_decode, storage.syntax, data, options))
    except Exception as error:
        detail = f"{uid.UID(storage.syntax).name!r} could not be decoded; export it again, uncompressed"
        raise UnusableError(frame.path, "damaged or unsupported compression", detail) from error


def _decode(syntax: str, data: bytes, options: dict[str, Any]) -> np.ndarray:
    """A function of this package, so that a worker imports GDCM as this package does."""
    return get_decoder(syntax).as_array(data, **options)[0]


def _stored(words: np.ndarray, storage: Storage) -> np.ndarray:
    """Drops the unused bits, which may hold an overlay, and extends the sign."""
    if storage.bits_stored == storage.bits_allocated:
        return words
    stored = words << (storage.bits_allocated - 1 - storage.high_bit)
    stored >>= storage.bits_allocated - storage.bits_stored
    return stored


def _declared_padding(words: np.ndarray, stored: np.ndarray, storage: Storage) -> np.ndarray | None:
    """Headers give -2000 as 63536 and the reverse, so the value is taken as bits of the pixels' own type."""
    if not storage.signed and storage.bits_allocated == 16 and 60_000 < words[0, 0] < 64_400:
        return words == words[0, 0]  # a negative filler in unsigned pixels, declared or not
    if not storage.padding:
        return None
    values = np.array(storage.padding).astype(np.int16 if storage.signed else np.uint16).astype(stored.dtype)
    return stored == values[0] if len(values) == 1 else (stored >= values.min()) & (stored <= values.max())


def _is_wrapped(stored: np.ndarray, frame: Frame) -> bool:
    """Whether signed pixels are declared unsigned, as in some RSNA 2019 files: air then reads as metal."""
    if frame.storage.signed or frame.intercept < -100 or frame.slope != 1 or frame.storage.bits_stored < 12:
        return False
    span = 2**frame.storage.bits_stored
    return bool(np.mean(np.abs(stored[::4, ::4].astype(np.int64) - (span - 1000)) < 50) > 0.02)
