"""Seeded synthetic upper abdomens."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from ctjax.data.volume import AIR_HU, Volume
from ctjax.phantoms.abdomens import atlas, organs, vessels, wall
from ctjax.phantoms.abdomens.patient import Patient, random_patient
from ctjax.phantoms.canvas import FAR_MM, Canvas, Painter
from ctjax.phantoms.objects import centered_volume, check_seed, sample_axes

_PLANE_MM = 1.0  # a thicker slice is the mean of planes at most this far apart
_CLEAR_MM = 1.5  # the liver mask keeps this far from vessels and lesions, and twice as far from the capsule


@dataclasses.dataclass(frozen=True)
class Lesion:
    """A ball in the liver, `contrast_hu` above its surroundings, at LPS (x, y, z)."""

    center_mm: tuple[float, float, float]
    diameter_mm: float
    contrast_hu: float


@dataclasses.dataclass(frozen=True, eq=False)
class Abdomen:
    """A synthetic patient and what is known about them.

    Attributes:
        volume: Noise-free CT numbers, centred on the origin in x, y and z.
        aorta_mm: LPS (x, y) of the aorta's centre, the same in every slice.
        aorta_radius_mm: Every pixel whose centre is this near `aorta_mm` is pure lumen.
        liver: Mask (slice, row, col) of parenchyma clear of vessels, lesions and the capsule.
        lesions: All of the patient's lesions. The first crosses z = 0; others may miss a thin slab.
        phase: "unenhanced", "arterial" or "portal".
    """

    volume: Volume
    aorta_mm: tuple[float, float]
    aorta_radius_mm: float
    liver: np.ndarray = dataclasses.field(repr=False)
    lesions: tuple[Lesion, ...]
    phase: str


def abdomen(
    seed: int, *, n_slices: int = 24, slice_mm: float = 1.0, size: int = 768, pixel_mm: float = 0.6
) -> Abdomen:
    """A slab of contiguous slices through the liver of the synthetic patient that `seed` names.

    The seed alone fixes the anatomy and the slab's level; the options only sample it. The patient and
    the table lie within a 460 mm circle, and a smaller field crops them.
    """
    check_seed(seed)
    z_mm, axis_mm = sample_axes(n_slices, slice_mm, size, pixel_mm)
    rng = np.random.default_rng(seed)
    patient, level_mm = random_patient(rng), rng.uniform(-32, 38)
    skin = wall.skin_outline(rng, patient)
    (x, y), lumen_mm = vessels.place_aorta(rng, patient)
    painters = _painters(rng, patient, skin, vessels.aorta(rng, patient, (x, y), lumen_mm))
    texture_seed, box = int(rng.integers(2**31)), (skin.min(0) - 10, skin.max(0) + 10)

    def section(blank: Canvas, z: float) -> Canvas:
        canvas = _fresh(blank.crop(*box), level_mm + z, texture_seed)
        for paint in painters:
            paint(canvas)
        return canvas

    lesions = _lesions(rng, lambda z: section(_blank(np.arange(-230, 230, 2.5), 2.5), z))
    blank = _blank(axis_mm, pixel_mm)
    wall.table(blank, skin)
    hu = np.repeat(blank.layers["hu"][None], n_slices, axis=0)
    liver, (rows, cols) = np.zeros(hu.shape, bool), blank.window(*box)
    n_planes = math.ceil(slice_mm / _PLANE_MM)
    for index, center in enumerate(z_mm):
        heights = (center + slice_mm * ((np.arange(n_planes) + 0.5) / n_planes - 0.5)).tolist()
        planes, clear = zip(*(_with_lesions(section(blank, z), z, lesions) for z in heights), strict=True)
        hu[index, rows, cols], liver[index, rows, cols] = sum(planes) / n_planes, np.all(clear, axis=0)
    volume = centered_volume(hu, slice_mm, pixel_mm, name=f"synthetic-abdomen-{seed}")
    return Abdomen(volume, (x, y), lumen_mm - max(1.0, pixel_mm / 2), liver, lesions, patient.phase)


def _painters(rng: np.random.Generator, patient: Patient, skin: np.ndarray, aorta: Painter) -> list[Painter]:
    """From the firmest part to the softest, since each yields to those before it."""
    return [
        wall.body_wall(rng, patient, skin),
        wall.ribs(rng, patient),
        wall.lung_bases(rng, patient),
        vessels.small_vessels(rng, patient),
        wall.spine(rng, patient),
        *(organs.kidney(rng, patient, center) for center in atlas.KIDNEYS),
        vessels.named_vessels(rng, patient),
        aorta,
        *organs.solid_organs(rng, patient, "gallbladder", "adrenals"),
        organs.liver(rng, patient),
        *organs.solid_organs(rng, patient, "spleen", "pancreas"),
        organs.stomach(rng, patient),
        organs.colon(rng, patient),
        organs.small_bowel(rng, patient),
    ]


def _blank(axis_mm: np.ndarray, pixel_mm: float) -> Canvas:
    axis = axis_mm.astype(np.float32)
    air = np.full((axis.size, axis.size), AIR_HU, np.float32)
    return Canvas(axis[None], axis[:, None], 0.0, float(pixel_mm), {"hu": air})


def _fresh(blank: Canvas, z: float, texture_seed: int) -> Canvas:
    hu = blank.layers["hu"].copy()
    layers = {name: np.full_like(hu, FAR_MM) for name in ("room", "liver", "liver_vessels")}
    return dataclasses.replace(blank, z=z, layers={"hu": hu, **layers}, texture_seed=texture_seed)


def _lesions(rng: np.random.Generator, scout: Callable[[float], Canvas]) -> tuple[Lesion, ...]:
    """Lesions that fit in the liver, found on coarse planes that do not depend on the sampling."""
    lesions: list[Lesion] = []
    for z in [rng.uniform(-1, 1), *rng.uniform(-12, 12, rng.integers(2, 5)).tolist()]:
        canvas, radius = scout(z), rng.uniform(2.5, 9)
        space = -canvas.layers["liver"] - 0.7 * radius  # the capsule may slope above and below this plane
        for other in lesions:
            space = np.minimum(space, _ball(canvas, z, other))
        rows, cols = np.nonzero((space > radius + 3) & (canvas.layers["liver_vessels"] > 2))
        if len(rows):
            pick = rng.integers(len(rows))
            center = (float(canvas.x[0, cols[pick]]), float(canvas.y[rows[pick], 0]), z)
            lesions.append(
                Lesion(center, 2 * radius, rng.uniform(10, 35) * (1 if rng.uniform() < 0.2 else -1))
            )
    return tuple(lesions)


def _ball(canvas: Canvas, z: float, lesion: Lesion) -> np.ndarray:
    x0, y0, z0 = lesion.center_mm
    return np.sqrt((canvas.x - x0) ** 2 + ((canvas.y - y0) ** 2 + (z - z0) ** 2)) - lesion.diameter_mm / 2


def _with_lesions(canvas: Canvas, z: float, lesions: tuple[Lesion, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The finished plane, and its mask of clear parenchyma."""
    margin = max(_CLEAR_MM, canvas.pixel_mm / 2)
    for lesion in lesions:
        reach = lesion.diameter_mm / 2 + margin
        part = canvas.crop(np.subtract(lesion.center_mm, reach), np.add(lesion.center_mm, reach))
        ball = _ball(part, z, lesion)
        part.layers["hu"] += lesion.contrast_hu * part.coverage(ball)
        part.layers["liver"][ball < margin] = FAR_MM
    layers = canvas.layers
    return layers["hu"], (layers["liver"] < -2 * margin) & (layers["liver_vessels"] > margin)
