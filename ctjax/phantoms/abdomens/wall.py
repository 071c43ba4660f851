"""What surrounds the abdominal organs: table, skin, fat, muscle, ribs, spine and lung bases.

Each function draws one patient's random choices, and returns what paints them at any height.
"""

import numpy as np
from scipy.spatial import ConvexHull

from ctjax.phantoms.abdomens import atlas
from ctjax.phantoms.abdomens.patient import Patient
from ctjax.phantoms.canvas import Canvas, Painter, intersect, unite
from ctjax.phantoms.shapes import Loft, ellipsoid, outward_normals, spline

FIELD_RADIUS_MM = 228.0  # everything, the table too, lies within this circle
_VERTEBRA_PITCH_MM = 32.0


def skin_outline(rng: np.random.Generator, patient: Patient) -> np.ndarray:
    """The skin (point, 2): the muscles under fat that gathers on the belly and the flanks."""
    hull = np.array(atlas.MUSCLE)[ConvexHull(atlas.MUSCLE).vertices]  # fat fills the midline grooves
    muscle = spline(patient.place(hull), 16, closed=True)
    normal = outward_normals(muscle)
    belly, side, flank, back = rng.uniform([0.7, 0.5, 0.8, 0.4], [1.2, 0.9, 1.3, 0.7])
    share = np.interp(normal[:, 1], [-1, -0.2, 0.6, 1], [belly, side, flank, back])
    fat_mm = 5 + 34 * patient.obesity * share * rng.uniform(0.92, 1.08, len(share))
    skin = muscle + normal * fat_mm[:, None]
    radius = np.linalg.norm(skin, axis=1, keepdims=True)
    return skin * np.minimum(1, (FIELD_RADIUS_MM - 8) / radius)


def table(canvas: Canvas, skin: np.ndarray) -> None:
    """Paint a foam cradle in a carbon shell, a mattress below the patient's back."""
    top_mm, bottom_mm, depth_mm = 480.0, 250.0, 30.0
    x, y = spline(skin, 100, closed=True).T
    lowest = float(np.max(y + top_mm - np.sqrt(top_mm**2 - x**2))) + 7
    above = np.hypot(canvas.x, canvas.y - (lowest - top_mm)) - top_mm
    below = np.hypot(canvas.x, canvas.y - (lowest + depth_mm - bottom_mm)) - bottom_mm
    cradle = intersect(np.maximum(-above, below), np.hypot(canvas.x, canvas.y) - FIELD_RADIUS_MM, 4.0)
    canvas.paint(cradle, 250.0)
    canvas.paint(cradle + 1.6, -940.0)


def body_wall(rng: np.random.Generator, patient: Patient, skin_points: np.ndarray) -> Painter:
    """Skin, fat and layered muscle. The cavity inside them becomes the canvas's room."""
    outlines = (skin_points, patient.place(atlas.MUSCLE), patient.place(atlas.CAVITY))
    skin_loft, muscle_loft, cavity_loft = (Loft({0: outline}) for outline in outlines)
    marbling = rng.uniform(0.1, 0.5) + 0.6 * patient.obesity

    def paint(canvas: Canvas) -> None:
        broad, medium, fine = canvas.noise(16.0), canvas.noise(5.0), canvas.noise(1.1)
        skin, cavity = skin_loft(canvas) + 0.6 * broad, cavity_loft(canvas) + 0.7 * broad
        muscle = muscle_loft(canvas) + 0.45 * medium
        fat = patient.fat_hu + 4 * fine + 2 * medium
        canvas.paint(skin, 25.0)
        canvas.paint(skin + 1.5, fat)
        fascia = np.abs(0.6 * muscle + 0.4 * skin + 0.5 * medium) - 0.2 * fine
        veins = 2.5 * (5.5 - fine - 1.5 * np.abs(medium))
        canvas.paint(np.maximum(np.minimum(fascia - 0.2, veins), skin + 2), 10.0, opacity=0.4)
        canvas.paint(np.maximum(muscle, skin + 3), patient.hu.muscle + 3 * fine)
        sheets = np.abs(cavity - 9.5 + broad) + 0.35 * medium
        septa = 7 * np.abs(medium + 0.6 * broad) - 0.45 * fine + (14 - cavity).clip(0, 30)
        canvas.paint(np.maximum(np.minimum(sheets, septa) - marbling, muscle), fat, opacity=0.7)
        canvas.paint(cavity, fat)
        canvas.layers["room"][:] = cavity

    return paint


def ribs(rng: np.random.Generator, patient: Patient) -> Painter:
    """Ribs that slope down and forward around the still empty cavity, and end in cartilage."""
    cavity = Loft({0: patient.place(atlas.CAVITY)})
    midline = float(patient.place(atlas.VERTEBRA)[0])
    start, tilt = rng.uniform(), rng.normal(0, 0.12)
    radii, cortex_hu = (rng.uniform(3.3, 4.4), rng.uniform(10, 14)), rng.uniform(650, 950)

    def paint(canvas: Canvas) -> None:
        canvas = cavity.crop(canvas)
        near = np.abs(canvas.layers["room"] - 4.2) < 6 + canvas.pixel_mm
        x, y = (np.broadcast_to(axis, near.shape)[near] for axis in (canvas.x - midline, canvas.y))
        angle = np.arctan2(np.abs(x), y)  # from the spine round to the front
        turn = canvas.z / _VERTEBRA_PITCH_MM + 2.05 * angle + start + tilt * np.sign(x)
        rib = ellipsoid((canvas.layers["room"][near] - 4.2, 62 * (turn - np.round(turn))), radii)
        tip = min(2.25 + canvas.z / 90, 2.7)
        rib = intersect(rib, 120 * np.maximum(0.24 - angle, angle - tip - 0.4), 3.0)
        bone = np.maximum(rib, 120 * (angle - tip))
        band = Canvas(x, y, canvas.z, canvas.pixel_mm, {"hu": canvas.layers["hu"][near]})
        band.paint(rib, 115.0)
        band.paint(bone, cortex_hu)
        band.paint(bone + 1.5, 170.0)
        canvas.layers["hu"][near] = band.layers["hu"]

    return paint


def lung_bases(rng: np.random.Generator, patient: Patient) -> Painter:
    """The diaphragm with its crura, and the lung that reaches down behind it."""
    dome = patient.organ(rng, atlas.DIAPHRAGM, vary_mm=1.5)
    x0, y0 = patient.place(atlas.VERTEBRA).tolist()
    lung_hu = rng.uniform(-860, -740)

    def paint(canvas: Canvas) -> None:
        canvas = dome.crop(canvas)
        below, room = dome(canvas), canvas.layers["room"]
        central = np.sqrt((canvas.x - x0 - 3) ** 2 + 0.3 * (canvas.y - y0 + 22) ** 2) - 31
        thickness = 0.7 + (1.2 - 0.08 * central).clip(0, 1.4) * (1 + 0.45 * canvas.noise(6.5))
        canvas.paint(np.maximum(np.abs(below) - thickness, room), patient.hu.muscle)
        if canvas.z > dome.heights[0]:
            lung = intersect(np.maximum(room, thickness - below), 4 - central, 4.0)
            canvas.paint(lung, lung_hu + 30 * canvas.noise(1.3))
        np.maximum(room, below + thickness, out=room)

    return paint


def spine(rng: np.random.Generator, patient: Patient) -> Painter:
    """Vertebrae with cortex, marrow, arches and processes; discs; the canal; the psoas muscles."""
    x0, y0 = patient.place(atlas.VERTEBRA).tolist()
    size, start, twist = rng.uniform(0.9, 1.1), rng.uniform(), rng.normal(0, 0.05)
    marrow_hu, cortex_hu = rng.uniform(110, 230), rng.uniform(550, 850)
    right = {z: [(-x, y) for x, y in outline] for z, outline in atlas.PSOAS.items()}
    psoas = [patient.organ(rng, side, vary_mm=0.8) for side in (atlas.PSOAS, right)]

    def paint(canvas: Canvas) -> None:
        canvas = canvas.crop((x0 - 66, y0 - 36), (x0 + 66, y0 + 76))
        for muscle in psoas:
            _paint_rigid(canvas, muscle(canvas), patient.hu.muscle)
        x, y = (canvas.x - x0) / size, (canvas.y - y0) / size
        z = ((canvas.z / _VERTEBRA_PITCH_MM + start) % 1 - 0.5) * _VERTEBRA_PITCH_MM
        column, bone, canal = _vertebra(np.abs(x + twist * y), y - twist * x, z)
        rough, grain = canvas.noise(3.0), canvas.noise(0.7)
        bone = bone + 0.35 * rough
        _paint_rigid(canvas, column - 0.5, 85 + 5 * rough)
        canvas.paint(canal, patient.fat_hu / 2)
        canvas.paint(canal + 1.3, 15.0)
        canvas.paint(canal + 4.5, 38.0)
        _paint_rigid(canvas, bone, cortex_hu + 70 * rough)
        arch = ((y - 12) / 10).clip(0, 1)  # the arch has the thicker cortex and the denser marrow
        canvas.paint(bone + 1.1 + 0.9 * arch, marrow_hu + 90 * arch + 32 * grain + 14 * rough)

    return paint


def _paint_rigid(canvas: Canvas, shape: np.ndarray, hu: np.ndarray | float) -> None:
    canvas.paint(shape, hu)
    np.maximum(canvas.layers["room"], -shape, out=canvas.layers["room"])


def _vertebra(x: np.ndarray, y: np.ndarray, z: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The column of bodies and discs, the bone, and the canal, about a body's centre; x is |x|."""

    def height(center: float) -> float:  # above the nearest copy of a repeating part
        return (z - center + _VERTEBRA_PITCH_MM / 2) % _VERTEBRA_PITCH_MM - _VERTEBRA_PITCH_MM / 2

    canal = ellipsoid((x, y - 24), (11 - 0.2 * (y - 24).clip(-8, 8), 9.5))
    waist = 1.6 * float(np.cos(np.pi * z / _VERTEBRA_PITCH_MM)) ** 2
    column = intersect(ellipsoid((x, y), (22 + 0.15 * y.clip(-18, 18), 18.5)) + waist, -canal, 4.0)
    bone = intersect(column, abs(z) - 11.5 - 1.5 * (1 + column / 15).clip(0, 1), 1.5)
    for offsets, radii in (
        ((x - 14, y - 21, height(4)), (4.5, 12, 8)),  # pedicle
        ((x - 25, y - 31 - 0.35 * (x - 25), height(3)), (15, 3.6, 5.5)),  # transverse process
        ((x - 7, y - 36 + 0.65 * (x - 7), height(-4)), (10, 4.6, 13)),  # lamina
        ((x - 15, y - 34, height(15)), (6, 6.5, 9)),  # facet joint
        ((x, y - 50, height(-10)), (3.4, 15, 11)),  # spinous process
    ):
        bone = unite(bone, ellipsoid(offsets, radii), 3.0)
    return column, np.maximum(bone, -canal), canal
