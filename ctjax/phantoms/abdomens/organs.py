"""The abdominal organs. Each is moulded to the room that those painted before it have left."""

import numpy as np
from skimage.measure import points_in_poly

from ctjax.phantoms.abdomens import atlas
from ctjax.phantoms.abdomens.patient import Patient
from ctjax.phantoms.abdomens.vessels import tree
from ctjax.phantoms.canvas import Canvas, Painter, intersect
from ctjax.phantoms.shapes import Loft, Tubes, ellipsoid, spline

_GAS_HU = -990.0


def liver(rng: np.random.Generator, patient: Patient) -> Painter:
    """Textured parenchyma with portal and hepatic veins. Fills layers "liver" and "liver_vessels"."""
    organ = patient.organ(rng, atlas.LIVER, vary_mm=3.5, cap_mm=8.0)
    fissure = patient.organ(rng, atlas.FISSURE, vary_mm=0.6, cap_mm=40.0)
    portal = tree(rng, patient.place(atlas.PORTA), _points_in(rng, organ, 200), tip_mm=0.8)
    hepatic = tree(rng, patient.place(atlas.HEPATIC_CONFLUENCE), _points_in(rng, organ, 150), tip_mm=0.86)
    hu = patient.hu.liver - 30 * patient.obesity * rng.uniform() ** 2  # steatosis
    mottle_hu = rng.uniform(1.0, 2.2)

    def paint(canvas: Canvas) -> None:
        canvas = organ.crop(canvas)
        broad = canvas.noise(9.0)
        shape = intersect(organ(canvas) + 0.7 * broad, -fissure(canvas), 7.0)
        shape = canvas.claim(shape, gap_mm=0.1)
        canvas.paint(shape, hu + mottle_hu * (canvas.noise(1.2) + 0.6 * broad))
        veins = portal(canvas), hepatic(canvas)
        for vein, vein_hu in zip(veins, (patient.hu.portal_vein, patient.hu.vein), strict=True):
            canvas.paint(np.maximum(vein, shape + 2), vein_hu)
        canvas.layers["liver"][:] = shape
        canvas.layers["liver_vessels"][:] = np.minimum(*veins)

    return paint


def _points_in(rng: np.random.Generator, organ: Loft, n: int) -> np.ndarray:
    """Up to `n` random points (point, 3), each inside the organ's nearest outline."""
    points = rng.uniform((*organ.low, organ.heights[0]), (*organ.high, organ.heights[-1]), (6 * n, 3))
    nearest = np.abs(points[:, 2:] - organ.heights).argmin(1)
    inside = np.array([points_in_poly(points[:, :2], outline[::6]) for outline in organ.outlines])
    return points[inside[nearest, np.arange(len(points))]][:n]


def solid_organs(rng: np.random.Generator, patient: Patient, *names: str) -> list[Painter]:
    """Any of "gallbladder", "spleen", "pancreas" and "adrenals"."""
    hu, arterial = patient.hu, patient.phase == "arterial"
    recipes = {  # outlines, their variation, CT number, texture scale and strength, lobulation
        "gallbladder": ([atlas.GALLBLADDER], 2.5, 12.0, 6.0, 1.0, 0.3),
        "spleen": ([atlas.SPLEEN], 4.0, hu.spleen, 3.5, 11.0 if arterial else 2.0, 0.15),
        "pancreas": ([atlas.PANCREAS], 1.8, hu.pancreas, 1.4, 5 + 12 * patient.obesity, 0.9),
        "adrenals": (atlas.ADRENALS, 0.4, 0.8 * hu.pancreas, 2.0, 3.0, 0.2),
    }
    return [
        _solid(patient.organ(rng, outlines, vary_mm=recipes[name][1], cap_mm=12.0), *recipes[name][2:])
        for name in names
        for outlines in recipes[name][0]
    ]


def _solid(organ: Loft, hu: float, texture_mm: float, texture_hu: float, lobules_mm: float) -> Painter:
    def paint(canvas: Canvas) -> None:
        canvas = organ.crop(canvas)
        texture = canvas.noise(texture_mm)
        shape = canvas.claim(organ(canvas) - lobules_mm * texture, gap_mm=1.0, round_mm=5.0)
        canvas.paint(shape, hu + texture_hu * texture)

    return paint


def kidney(rng: np.random.Generator, patient: Patient, center: tuple[float, float, float]) -> Painter:
    """Cortex, medullary pyramids and a fatty sinus that opens forward and inward."""
    x0, y0, z0 = (patient.place(center) + rng.normal(0, (2, 2, 7))).tolist()
    side, turn = float(np.sign(center[0])), rng.uniform(0.5, 1.0)
    cos, sin = float(np.cos(turn)), float(np.sin(turn))
    radii = (rng.uniform(0.9, 1.1) * np.array([29, 23, 54])).tolist()

    def paint(canvas: Canvas) -> None:
        z = canvas.z - z0
        if abs(z) > radii[2] + 12:
            return
        canvas = canvas.crop((x0 - 54, y0 - 54), (x0 + 54, y0 + 54))
        x, y = side * (canvas.x - x0) + 0.16 * z, canvas.y - y0 - 0.12 * z  # the upper pole leans in and back
        out, across, lumps = cos * x + sin * y, cos * y - sin * x, canvas.noise(2.8)
        outer = canvas.claim(ellipsoid((out, across, z), radii) + 0.6 * canvas.noise(8.0), gap_mm=1.5)
        sinus = ellipsoid((out + 14, across, z), (20, 7.5, 27)) + 1.5 * lumps
        shape = intersect(outer, -sinus, 5.0)
        canvas.paint(shape, patient.hu.cortex + 3 * lumps)
        columns = 3.2 * np.cos(7 * np.arctan2(across, out + 8) + z / 9) + 1.3 * lumps - 1.6
        pyramids = intersect(np.maximum(outer + 5.5, 1 - sinus), columns, 3.0)
        canvas.paint(0.4 * pyramids, patient.hu.medulla)
        canvas.paint(np.maximum(np.maximum(sinus + 1, outer + 3), 2 * lumps + 0.6), patient.hu.vein)

    return paint


def stomach(rng: np.random.Generator, patient: Patient) -> Painter:
    """A folded wall around water, food or oral contrast, with gas above a level surface."""
    organ = patient.organ(rng, atlas.STOMACH, vary_mm=3.5, cap_mm=10.0)
    empty = rng.uniform()
    content_hu, food_hu = rng.choice([(8, 2), (25, 22), (260, 8)]).tolist()
    level = float(patient.place((50, rng.uniform(-62, -25)))[1])

    def paint(canvas: Canvas) -> None:
        canvas = organ.crop(canvas)
        folds = canvas.noise(2.2)
        shape = canvas.claim(organ(canvas) + 11 * empty - 5 + canvas.noise(10.0), gap_mm=1.5, round_mm=10.0)
        lumen = shape + 3 + 4 * empty + (0.4 + 1.8 * empty) * folds.clip(-1, 3)
        canvas.paint(shape, 0.7 * patient.hu.bowel_wall)
        canvas.paint(lumen - 1.5, patient.hu.bowel_wall + 10)
        canvas.paint(lumen, content_hu + food_hu * canvas.noise(1.5))
        canvas.paint(np.maximum(lumen, canvas.y - level + 0.03 * food_hu * folds), _GAS_HU)

    return paint


def colon(rng: np.random.Generator, patient: Patient) -> Painter:
    """A thin wall with haustra, around mottled stool and pockets of gas."""
    path = spline(patient.path(rng, atlas.COLON, vary_mm=6.0), 70)
    path[:, 3] *= 1 + 0.12 * (-1) ** np.arange(len(path))
    tubes, gassy, stool_hu = Tubes.along([path]), rng.uniform(-0.6, 0.9), rng.uniform(-20, 50)

    def paint(canvas: Canvas) -> None:
        for part, outline in _occupied(canvas, tubes):
            shape = part.claim(outline + 1.2 * part.noise(3.6), gap_mm=1.5)
            bubbles, pockets = part.noise(1.25), part.noise(11.0)
            part.paint(shape, 0.6 * patient.hu.bowel_wall)
            part.paint(shape + 1.8, stool_hu - 45 * bubbles)
            part.paint(np.maximum(shape + 1.8, 0.8 * (0.6 - gassy - bubbles - 1.5 * pockets)), _GAS_HU)

    return paint


def small_bowel(rng: np.random.Generator, patient: Patient) -> Painter:
    """The duodenum and wandering loops of jejunum, with folds, fluid and a little gas."""
    loops = [atlas.DUODENUM] + [_wander(rng) for _ in range(12)]
    tubes = Tubes.along(patient.path(rng, loop, vary_mm=2.0) for loop in loops)
    content_hu = float(rng.choice([15, 30, 200]))

    def paint(canvas: Canvas) -> None:
        for part, outline in _occupied(canvas, tubes):
            folds, filling = part.noise(1.35), part.noise(7.0)
            shape = part.claim(outline + 0.6 * filling, gap_mm=1.5)
            lumen = shape + 3.6 + 0.9 * folds + filling
            part.paint(shape, patient.hu.bowel_wall + 6 * folds)
            part.paint(0.5 * lumen, content_hu, opacity=0.85)
            part.paint(np.maximum(lumen, 5 * (filling + 1.0)), _GAS_HU)

    return paint


def _wander(rng: np.random.Generator) -> atlas.Path:
    center = rng.uniform((0, -75, -100), (105, 5, 0))
    steps = rng.normal(0, (15, 13, 17), (5, 3)).cumsum(0)
    return [(x, y, z, rng.uniform(8.5, 12.5)) for x, y, z in center + steps - steps.mean(0)]


def _occupied(canvas: Canvas, tubes: Tubes) -> list[tuple[Canvas, np.ndarray]]:
    """The part of the canvas that bowel crosses, if any, with its shape there."""
    ends = np.vstack([tubes.starts, tubes.ends])
    near = ends[np.abs(ends[:, 2] - canvas.z) < ends[:, 3] + 25]
    if not len(near):
        return []
    reach = near[:, 3].max() + 12
    part = canvas.crop(near.min(0) - reach, near.max(0) + reach)
    return [(part, tubes(part, margin_mm=8.0))]
