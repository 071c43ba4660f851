"""Seeded synthetic head scans, normal and abnormal."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ctjax.data.volume import AIR_HU, Volume
from ctjax.phantoms.heads import atlas
from ctjax.phantoms.heads.anatomy import Anatomy, Disturb, paint_head, random_anatomy
from ctjax.phantoms.heads.disorders import STEPS
from ctjax.phantoms.heads.findings import ANATOMY_STREAM, Site, head_diagnosis, random_site, stream
from ctjax.phantoms.heads.lattice import Points
from ctjax.phantoms.objects import centered_volume, sample_axes

_CHANGED_HU = 2.0
_BATCH = 24_000  # points painted at once: enough to hide Python, few enough to stay in cache
_BEYOND_SKIN_MM = 9.5  # the most that the scalp swells, plus a lattice cell


@dataclasses.dataclass(frozen=True, eq=False)
class Head:
    """A synthetic patient and what is known about them.

    Attributes:
        volume: Noise-free CT numbers, centred on the origin in x, y and z.
        label: 1 for abnormal, 0 for normal.
        disorders: Names from `DISORDERS`; empty for a normal head.
        subtlety: From 0, obvious, to 1, subtle; None for a normal head.
        age_years: Sets the width of sulci and ventricles, and the size of calcifications.
    """

    volume: Volume
    label: int
    disorders: tuple[str, ...]
    subtlety: float | None
    age_years: float
    _draw_healthy: Callable[[], np.ndarray] | None = dataclasses.field(repr=False)

    @functools.cached_property
    def lesion_mask(self) -> np.ndarray:
        """(slice, row, col), True where the disorders changed over 2 HU. First use draws the head again."""
        healthy = self._draw_healthy() if self._draw_healthy else self.volume.hu
        return np.abs(self.volume.hu - healthy) > _CHANGED_HU


def head(
    seed: int,
    *,
    n_slices: int = 32,
    slice_mm: float = 5.0,
    size: int = 512,
    pixel_mm: float = 0.49,
    subtlety: tuple[float, float] = (0.0, 1.0),
    lesions: bool = True,
) -> Head:
    """An unenhanced scan, in contiguous slices, of the synthetic head that `seed` names.

    The seed alone fixes the anatomy, the pose and the disorders. The brain needs a stack of about 150 mm and
    the head a field of 250 mm; less may crop a lesion while the label stays.

    Args:
        subtlety: The range from which the disorders' subtlety is drawn: 0 is obvious and 1 is subtle.
        lesions: False keeps the label and disorders but draws the head healthy, as a control for leaks.
    """
    z_mm, axis_mm = sample_axes(n_slices, slice_mm, size, pixel_mm)
    if np.shape(subtlety) != (2,) or not 0 <= subtlety[0] <= subtlety[1] <= 1:
        raise ValueError(f"subtlety must be (low, high) with 0 <= low <= high <= 1, not {subtlety!r}.")
    anatomy, diagnosis = random_anatomy(stream(seed, ANATOMY_STREAM)), head_diagnosis(seed)
    site, drawn = random_site(seed, subtlety), diagnosis.disorders if lesions else ()
    draw = functools.partial(_draw, anatomy, z_mm, float(slice_mm), axis_mm, float(pixel_mm), site)
    return Head(
        centered_volume(draw(drawn), slice_mm, pixel_mm, name=f"synthetic-head-{seed}"),
        diagnosis.label,
        diagnosis.disorders,
        site.subtlety if diagnosis.label else None,
        anatomy.age_years,
        functools.partial(draw, ()) if drawn else None,
    )


def _draw(
    anatomy: Anatomy,
    z_mm: np.ndarray,
    slice_mm: float,
    axis_mm: np.ndarray,
    pixel_mm: float,
    site: Site,
    disorders: Sequence[str],
) -> np.ndarray:
    def disturb(stage: str, points: Points) -> None:
        for name in disorders:
            if stage in STEPS[name]:
                STEPS[name][stage](points, site)

    n_planes = math.ceil(slice_mm / np.clip(1.75 * pixel_mm, 1.25, 2.5))
    offsets = slice_mm * ((np.arange(n_planes) + 0.5) / n_planes - 0.5)
    plane = anatomy.displacement(0, axis_mm)[:, None] + anatomy.displacement(1, axis_mm)[:, :, None]
    cell_mm, holder = (pixel_mm, slice_mm / n_planes), _holder(axis_mm, pixel_mm)
    hu = np.empty((len(z_mm), *holder.shape), np.float32)
    for image, z in zip(hu, z_mm, strict=True):
        lifts = anatomy.displacement(2, z + offsets)
        image[:] = _slice(plane.reshape(3, -1), lifts, cell_mm, anatomy, disturb).reshape(holder.shape)
    return np.maximum(hu, holder, out=hu)


def _slice(
    plane: np.ndarray, lifts: np.ndarray, cell_mm: tuple[float, float], anatomy: Anatomy, disturb: Disturb
) -> np.ndarray:
    """(pixel,) the mean over planes, whose atlas points are `plane` (3, pixel) + `lifts` (3, plane)."""
    n_planes, image = lifts.shape[1], np.full(plane.shape[1], AIR_HU, np.float32)
    skin = atlas.skull().rough("skin", *(plane + lifts.mean(1, keepdims=True)))
    near = np.flatnonzero(
        skin < anatomy.skin_mm + _BEYOND_SKIN_MM + 0.5 * (cell_mm[0] + cell_mm[1] * (n_planes - 1))
    )
    for pixels in np.array_split(near, 1 + len(near) * n_planes // _BATCH):
        x, y, z = (plane.take(pixels, axis=1)[:, None] + lifts[:, :, None]).reshape(3, -1)
        # Towards the crown surfaces lie flat, so an edge must span the gap between planes, not a pixel.
        flat = (z * (1 / atlas.VAULT_MM[2])).clip(-1, 1) ** 2
        edge_mm = np.sqrt(cell_mm[0] ** 2 + flat * (cell_mm[1] ** 2 - cell_mm[0] ** 2))
        hu = paint_head(Points(x, y, z, edge_mm, {}), anatomy, disturb)
        image[pixels] = hu.reshape(n_planes, -1).mean(0)
    return image


def _holder(axis_mm: np.ndarray, pixel_mm: float) -> np.ndarray:
    """(row, col) the thin shell that the head rests in."""
    x, y = np.meshgrid(axis_mm, axis_mm)
    shell = Points(x, y, np.zeros(()), np.array(pixel_mm), {})
    share = shell.sheet(np.hypot(x, (y - 14).clip(0)) - 106, 1.2) * shell.coverage(20 - y)
    return (AIR_HU + 1250 * share).astype(np.float32)
