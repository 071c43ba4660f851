"""Sinograms on disk, with their geometry, and reconstructing such a file."""

import dataclasses
import math
import zipfile
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ctjax.data import Header, Volume, check_destination, write
from ctjax.data.files import StrPath, absolute, new_file
from ctjax.data.limits import MAX_VOXELS
from ctjax.physics.geometry import FanBeam, Grid
from ctjax.physics.iterative import least_squares, total_variation
from ctjax.physics.projector import fbp
from ctjax.physics.units import mu_to_hu

FORMAT_VERSION = 1
SOLVERS: dict[str, tuple[Any, set[str]]] = {
    "fbp": (fbp, {"kernel"}),
    "least-squares": (least_squares, {"iterations"}),
    "tv": (total_variation, {"iterations", "weight"}),
}
_REQUIRED = ("sinogram", "source_iso_mm", "source_detector_mm", "channel_mm", "detector")
_SCANNER = [field.name for field in dataclasses.fields(FanBeam) if field.init]
_GRID = ("shape", "pixel_mm", "center_mm")


class Sinogram(NamedTuple):
    """Line integrals (view, channel) or (slice, view, channel), and perhaps the grid that they are for."""

    values: np.ndarray
    scanner: FanBeam
    grid: Grid | None = None
    slice_mm: float = 1.0


def save_sinogram(
    path: StrPath,
    sinogram: ArrayLike,
    scanner: FanBeam,
    grid: Grid | None = None,
    *,
    slice_mm: float = 1.0,
    overwrite: bool = False,
) -> None:
    """Writes a .npz file that `load_sinogram` and `ctjax reconstruct` read."""
    fields = {name: getattr(scanner, name) for name in _SCANNER if getattr(scanner, name) is not None}
    fields |= {name: getattr(grid, name) for name in _GRID if grid}
    arrays = {
        name: np.asarray(x) for name, x in (fields | {"sinogram": sinogram, "slice_mm": slice_mm}).items()
    }
    _parse(arrays)
    _save(
        path,
        ".npz",
        overwrite,
        lambda draft: np.savez(draft, version=FORMAT_VERSION, allow_pickle=False, **arrays),
    )


def load_sinogram(path: StrPath) -> Sinogram:
    try:
        with zipfile.ZipFile(absolute(path)) as archive:
            if sum(member.file_size for member in archive.infolist()) > 4 * MAX_VOXELS:
                raise ValueError(f"it unpacks to over {4 * MAX_VOXELS // 2**30} GB")
        with np.load(absolute(path), allow_pickle=False) as arrays:
            return _parse(dict(arrays))
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a usable sinogram file (.npz): {error}") from error


def _parse(arrays: dict[str, np.ndarray]) -> Sinogram:
    if (version := arrays.get("version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise ValueError(f"it has format {version}, and this ctjax reads format {FORMAT_VERSION}.")
    # A misspelt name would leave a default in its place, and a wrong image.
    known = {*_REQUIRED, *_SCANNER, *_GRID, "slice_mm", "version"}
    if (missing := set(_REQUIRED) - arrays.keys()) or arrays.keys() - known:
        wrong = (
            f"lacks {', '.join(sorted(missing))}"
            if missing
            else f"holds {', '.join(sorted(arrays.keys() - known))}"
        )
        raise ValueError(f"it {wrong}. Its names can be {', '.join(sorted(known))}.")
    values = arrays["sinogram"]
    if (
        values.ndim not in (2, 3)
        or not values.size
        or values.dtype.kind not in "iuf"
        or not np.isfinite(values).all()
    ):
        raise ValueError("the sinogram must be finite numbers, as (view, channel) or (slice, view, channel).")
    fields: dict[str, Any] = {name: x.tolist() for name, x in arrays.items() if name != "sinogram"}
    counts = {"n_views": values.shape[-2], "n_channels": values.shape[-1]}
    scanner = FanBeam(**counts | {name: fields[name] for name in _SCANNER if name in fields})
    if values.shape[-2:] != (scanner.n_views, scanner.n_channels):
        raise ValueError(
            f"the sinogram is {values.shape}, not {scanner.n_views} views by {scanner.n_channels} channels."
        )
    if np.ptp(fields.get("angles_rad", 0)) > 8 * math.pi:
        raise ValueError("angles_rad spans over four turns: convert degrees with np.radians.")
    grid = {name: fields[name] for name in _GRID if name in fields}
    return Sinogram(values, scanner, Grid(**grid) if grid else None, float(fields.get("slice_mm", 1)))


def reconstruct_file(
    source: StrPath,
    destination: StrPath,
    *,
    solver: str = "fbp",
    size: int | None = None,
    fov: float | None = None,
    overwrite: bool = False,
    **options: Any,
) -> int:
    """Writes DICOM or NIfTI in HU, or a .npy file in 1/mm, and returns the number of slices.

    `size` and `fov` default to the file's grid, or else to 512 pixels across the field of view.
    `options` are the solver's.
    """
    solve, accepted = SOLVERS[solver]
    if strays := options.keys() - accepted:
        raise ValueError(f"The solver {solver} takes no {' or '.join(sorted(strays))}.")
    plain = absolute(destination).suffix.lower() == ".npy"
    if plain:
        _check_file(destination, ".npy", overwrite)
    else:
        check_destination(destination, source=source, overwrite=overwrite)
    values, scanner, grid, slice_mm = load_sinogram(source)
    grid = _grid(scanner, grid, size, fov)
    mu = np.asarray(solve(values, grid, scanner, **options))
    if plain:
        _save(destination, ".npy", overwrite, lambda draft: np.save(draft, mu))
    else:
        write(_volume(mu, grid, slice_mm, solver, options.get("kernel")), destination, overwrite=overwrite)
    return len(mu) if mu.ndim == 3 else 1


def _grid(scanner: FanBeam, stored: Grid | None, size: int | None, fov: float | None) -> Grid:
    if stored and size is fov is None:
        return stored
    # The corners must stay clear of the source.
    seen_mm = min(2 * float(scanner.widened.radius_mm), 1.4 * scanner.source_iso_mm)
    stored = stored or Grid((512, 512), seen_mm / 512)
    size = max(stored.shape) if size is None else size
    fov = max(stored.shape) * stored.pixel_mm if fov is None else fov
    return Grid((size, size), fov / max(size, 1), stored.center_mm)


def _volume(mu: np.ndarray, grid: Grid, slice_mm: float, solver: str, kernel: str | None) -> Volume:
    volume = Volume.from_array(mu_to_hu(mu), (slice_mm, grid.pixel_mm, grid.pixel_mm))
    header = Header(kernel=kernel, description=f"Reconstructed by {solver}", isocenter_mm=(0.0, 0.0, 0.0))
    positions_mm = np.add(volume.positions_mm, (grid.center_mm[0], -grid.center_mm[1], 0))
    return dataclasses.replace(volume, positions_mm=positions_mm, header=header)


def _check_file(path: StrPath, suffix: str, overwrite: bool) -> None:
    if absolute(path).suffix != suffix:
        raise ValueError(f"{path} must end in {suffix}.")
    if absolute(path).exists() and not overwrite:
        raise FileExistsError(f"{path} already exists. Write somewhere else, or set overwrite to replace it.")


def _save(path: StrPath, suffix: str, overwrite: bool, save: Any) -> None:
    _check_file(path, suffix, overwrite)
    with new_file(absolute(path)) as draft:
        save(draft)
