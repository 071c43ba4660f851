"""The aorta, the named vessels, and branching trees."""

import math

import numpy as np

from ctjax.phantoms.abdomens import atlas
from ctjax.phantoms.abdomens.patient import Patient
from ctjax.phantoms.canvas import Canvas, Painter
from ctjax.phantoms.shapes import Tubes

_AORTIC_WALL_MM = 1.5


def tree(rng: np.random.Generator, root: np.ndarray, targets: np.ndarray, *, tip_mm: float) -> Tubes:
    """A tree from `root` (3,) that feeds `targets` (target, 3), with radii by Murray's cube law.

    Each branch grows part of the way to the centre of its targets, then splits them in two.
    """
    branches, pending = [], [(root, targets)]
    while pending:
        start, fed = pending.pop()
        center, radius = fed.mean(0), tip_mm * len(fed) ** (1 / 3)
        end = center if len(fed) == 1 else start + 0.45 * (center - start)
        bend = (start + end) / 2 + rng.normal(0, 0.1 * math.dist(start, end), 3)
        branches.append([[*start, 1.1 * radius], [*bend, radius], [*end, 0.92 * radius]])
        if len(fed) > 1:
            spread = fed - center
            order = np.argsort(spread @ spread[np.argmax((spread**2).sum(1))])
            cut = max(1, round(len(fed) * rng.uniform(0.3, 0.6)))
            pending += [(end, fed[order[:cut]]), (end, fed[order[cut:]])]
    return Tubes.along(np.array(branches))


def small_vessels(rng: np.random.Generator, patient: Patient) -> Painter:
    """Mesenteric branches, which show only in the fat that the organs leave."""
    targets = patient.place(rng.uniform((-90, -100, -130), (130, 60, 60), (330, 3)))
    branches = tree(rng, patient.place(atlas.MESENTERIC_ROOT), targets, tip_mm=0.66)
    low, high = targets.min(0) - 5, targets.max(0) + 5

    def paint(canvas: Canvas) -> None:
        canvas = canvas.crop(low, high)
        canvas.paint(np.maximum(branches(canvas), canvas.layers["room"]), 0.7 * patient.hu.portal_vein)

    return paint


def named_vessels(rng: np.random.Generator, patient: Patient) -> Painter:
    """The cava and the renal and portal veins, and the coeliac, mesenteric and renal arteries."""
    groups = [
        (Tubes.along(patient.path(rng, path, vary_mm=1.8) for path in paths), hu)
        for paths, hu in (
            ([atlas.CAVA, *atlas.RENAL_VEINS], patient.hu.vein),
            (atlas.PORTAL_VEINS, patient.hu.portal_vein),
            (atlas.ARTERIES, patient.hu.artery),
        )
    ]
    low, high = patient.place([(-85, -60), (120, 75)])

    def paint(canvas: Canvas) -> None:
        canvas = canvas.crop(low, high)
        for tubes, hu in groups:
            shape = tubes(canvas, margin_mm=8.0)
            canvas.paint(shape, hu)
            np.maximum(canvas.layers["room"], -shape, out=canvas.layers["room"])

    return paint


def place_aorta(rng: np.random.Generator, patient: Patient) -> tuple[tuple[float, float], float]:
    """The aorta's centre, against the spine and left of its front, and the radius of its lumen."""
    lumen_mm, angle = rng.uniform(9, 12), rng.uniform(0.2, 0.5)
    (x, y), reach = patient.place(atlas.VERTEBRA).tolist(), 21.5 + lumen_mm
    return (x + reach * math.sin(angle), y - reach * math.cos(angle)), lumen_mm


def aorta(
    rng: np.random.Generator, patient: Patient, center: tuple[float, float], lumen_mm: float
) -> Painter:
    """A straight aorta with a uniform lumen, and in some patients calcium in its wall."""
    plaque_threshold = rng.uniform(0.8, 4.0)

    def paint(canvas: Canvas) -> None:
        canvas = canvas.crop(np.subtract(center, 30), np.add(center, 30))
        lumen = np.hypot(canvas.x - center[0], canvas.y - center[1]) - lumen_mm
        canvas.paint(lumen - _AORTIC_WALL_MM, 0.3 * patient.hu.artery + 25)
        plaque = np.maximum(np.abs(lumen - 0.8) - 0.9, 3 * (plaque_threshold - canvas.noise(2.4)))
        canvas.paint(plaque, 600.0)
        canvas.paint(lumen, patient.hu.artery)
        np.maximum(canvas.layers["room"], _AORTIC_WALL_MM - lumen, out=canvas.layers["room"])

    return paint
