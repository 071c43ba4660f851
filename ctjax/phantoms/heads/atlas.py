"""A standard head, drawn freehand, that every synthetic head is a deformation of.

Millimetres in LPS, left half only, with the origin in the third ventricle and slices parallel to the
orbitomeatal line. Shapes are signed distances.
"""

import functools

import numpy as np
from scipy import ndimage

from ctjax.phantoms.canvas import intersect, unite
from ctjax.phantoms.heads.lattice import STEP_MM, Table, X, Y, Z, egg, noise, tubes
from ctjax.phantoms.shapes import ellipsoid

VAULT_MM = (68.0, 83.0, 66.0)  # semi-axes of the inner table
_FOLD_MM = 29.0  # the period of two gyri

# fmt: off
_LATERAL_VENTRICLE = [(15, -33, 5, 2.8), (7, -22, 8, 4.2), (6, -8, 16, 4.2), (10, 10, 20, 4.8),
                      (18, 27, 16, 5), (25, 34, 5, 5), (31, 24, -10, 1.2), (33, 6, -21, 0.4),
                      (27, -7, -26, 0.8)]
_OCCIPITAL_HORN = [(24, 34, 7, 4.5), (23, 48, 3, 2), (18, 59, 1, 0.3)]
_BRAINSTEM = [(4, 10, 0, 12), (3, 10, -16, 11), (0, 11, -35, 14.5), (0, 21, -58, 8), (0, 25, -104, 5)]
_PETROUS_RIDGE = [(14, -4, -41, 6), (38, 12, -41, 9), (57, 26, -39, 11)]
_BROW = [(0, -83, -22, 6), (24, -78, -21, 5.5), (46, -63, -24, 5)]
_ZYGOMA = [(46, -63, -24, 4), (49, -65, -44, 4.5), (50, -62, -58, 7), (63, -36, -55, 2.6), (62, -8, -51, 4)]
_MANDIBLE = [(51, -8, -60, 6), (48, -18, -80, 4), (44, -26, -104, 6)]
# fmt: on


def _union(*shapes: np.ndarray) -> np.ndarray:
    return functools.reduce(np.minimum, shapes)


def _vault() -> np.ndarray:
    """An egg, narrower at the forehead and fuller at the crown than an ellipsoid."""
    height = np.where(Z > 0, Z * (0.78 + 0.22 * Z / VAULT_MM[2]), 0.8 * Z)
    return ellipsoid((X * (1 - 0.07 * Y / VAULT_MM[1]), Y, height), VAULT_MM)


@functools.cache
def _cavity() -> np.ndarray:
    """The inside of the skull: the vault, its three fossae and the spinal canal."""
    floor = -20 - 7 * np.exp(-((X / 12) ** 2)) - 14 / (1 + np.exp(-Y / 12 + 1))
    fossae = unite(egg((0, 43, -31), (53, 35, 33)), egg((0, 13, -30), (21, 23, 34)), 8.0)
    fossae = np.minimum(fossae, egg((39, -14, -26), (21, 29, 22), lean=0.15))
    canal = np.maximum(np.hypot(X, Y - 24) - 13, Z + 30)
    cavity = unite(intersect(_vault(), floor - Z, 8.0), unite(fossae, canal, 8.0), 7.0)
    cavity = intersect(cavity, -tubes(_PETROUS_RIDGE), 4.0)
    # Distances to the buried faces of the united parts would draw false surfaces inside the brain.
    deep = ndimage.gaussian_filter(ndimage.distance_transform_edt(cavity < 0, STEP_MM), 1.0) - 1.5
    return np.where(cavity < 0, np.minimum(cavity, -deep), cavity).astype(np.float32)


@functools.cache
def skull() -> Table:
    """Everything outside the brain. "bone" is the base and face; the vault grows from "cavity"."""
    cavity, cells, orbit = _cavity(), noise(1.7), egg((30, -63, -39), (17, 33, 16), lean=-0.25)
    sinuses = _union(
        egg((25, -57, -72), (14, 19, 16)),  # maxillary
        egg((8, -26, -44), (7.5, 12, 9)),  # sphenoid
        np.maximum(egg((7, -60, -42), (6, 24, 12)), 0.9 - 1.6 * np.abs(cells)),  # ethmoid
        egg((6, -66, -72), (4.6, 36, 20)) + 0.9 * noise(3.1),  # nasal cavity
        ellipsoid((X - 9, Y + 84 - 0.012 * X**2, Z + 17), (12, 4.5, 10)),  # frontal
    )
    mastoid = egg((50, 19, -48), (13, 17, 17), lean=0.1)
    bone = _union(
        np.maximum(np.maximum(orbit - 2.2, -76 - Y), Z + 12),
        np.maximum(sinuses - 2.2, -92 - Y),
        egg((0, -12, -47), (17, 22, 14)),  # sphenoid body and clivus
        tubes(_BROW),
        egg((0, -60, -42), (14, 30, 16)),
        mastoid - 2,
        tubes(_PETROUS_RIDGE, _ZYGOMA, _MANDIBLE) - 0.5,
    )
    air = _union(
        np.maximum(sinuses, 2 - cavity),
        np.maximum(np.maximum(mastoid + 1.5, 3 - cavity), 1.4 * (noise(1.6) - 0.1)),
        tubes([(44, 3, -51, 2.5), (62, 3, -52, 3.5), (92, 2, -52, 5)]),  # ear canal
        egg((0, -20, -86), (12, 9, 22)),  # nasopharynx
    )
    skin = _skin(cavity)
    flesh, flesh_hu = _flesh(cavity, skin, orbit)
    marrow_hu = 620 + 90 * noise(2.6)
    return Table(
        cavity=cavity,
        bone=np.maximum(bone, -orbit),
        air=air,
        skin=skin,
        flesh=flesh,
        flesh_hu=flesh_hu,
        marrow_hu=marrow_hu,
    )


def _skin(cavity: np.ndarray) -> np.ndarray:
    """The skin of a patient with a vault 6 mm thick."""
    face = unite(egg((0, -36, -56), (68, 59, 62)), egg((0, -94, -62), (9, 17, 24)), 8.0)
    neck = np.maximum(ellipsoid((X, Y - 20), (62, 66)), Z + 30)
    scalp = np.minimum(np.maximum(_vault(), -40 - Z), cavity) - 12
    ear = np.maximum(egg((79, 16, -42), (3, 16, 27), lean=0.4), -egg((83, 12, -46), (4, 8, 12)))
    return unite(unite(scalp, unite(face, neck, 12.0), 8.0), ear, 3.0)


def _flesh(cavity: np.ndarray, skin: np.ndarray, orbit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What is not fat (muscles, eyes and optic nerves), and its CT number."""
    planes = 1.0 - 4.5 * np.abs(noise(7.5))
    muscles = np.maximum(np.maximum(skin + 7, Z + 30), planes)
    temporalis = np.maximum(egg((62, -24, -18), (18, 42, 44)), skin + 3.5)
    outside = np.maximum(_union(muscles, temporalis, cavity - 7.5), 1 - orbit)
    globe = egg((32, -76, -39), (12, 12, 12))
    cone = tubes(*([(20, -40, -38, 1.8), (x, y, -39, 2)] for x, y in ((30, -66), (20, -72), (43, -68))))
    lens = egg((32, -84, -39), (4.5, 2.4, 4.5))
    hu = np.where(lens < 0, 85, np.where(globe < -1.6, 10, 48 + 3 * noise(3.3)))
    return _union(outside, globe, cone), hu


@functools.cache
def brain() -> Table:
    """Everything inside the skull. Each patient mixes the "fold" and "lump" fields in their own way."""
    stem = tubes(_BRAINSTEM)
    tentorium = 0.8 * np.maximum(Z - 3 + 0.5 * X + 0.45 * np.hypot(Y - 38, 6), 0.65 * X - 6 - Y)
    callosum = ellipsoid((Y + 1, Z - 2), (41, 28))
    falx = np.maximum(np.maximum(-callosum, -tentorium), 5 - stem)
    cisterns = _cisterns(stem)
    surface = _union(
        -_cavity(), np.hypot(X, falx.clip(0)), np.maximum(cisterns, 0) + 1, np.abs(tentorium) + 2
    )
    ventricles = _union(
        tubes(_LATERAL_VENTRICLE, _OCCIPITAL_HORN),
        np.hypot(X, ellipsoid((Y + 1, Z + 2), (12, 8)).clip(0)) - 0.9,
        egg((0, 29, -35), (6.5, 3.5, 9)),
    )
    nuclei = _union(
        egg((15, -19, 5), (5.5, 9, 11), lean=-0.2),  # caudate
        egg((27, -6, 0), (6.5, 18, 12), lean=0.2),  # lentiform
        egg((11, 12, 3), (9, 14, 10), lean=0.2) + 0.8,  # thalamus
    )
    calcium = _union(egg((0, 21, 0), (2, 2, 2)), egg((24, 33, 7), (2, 3.5, 3.5), lean=0.4))
    return Table(
        surface=np.where(stem < 0, 30, surface),
        cisterns=cisterns,
        ventricles=ventricles,
        nuclei=nuclei,
        tentorium=tentorium,
        dura=np.where(X < 5, falx, 9 - stem),
        calcium=calcium,
        **{f"fold{index}": fold for index, fold in enumerate(_folds(surface))},
        lump0=noise(4.5),
        lump1=noise(4.6),
    )


def _cisterns(stem: np.ndarray) -> np.ndarray:
    """The basal cisterns and the Sylvian fissure."""
    basal = _union(
        np.maximum(stem - 2.4, Z + 8),
        egg((0, -10, -21), (12, 9, 5)),
        egg((0, 26, -5), (10, 5, 8)),
        tubes([(0, -13, -20, 2.5), (22, -20, -18, 1.8), (40, -24, -12, 1.8)]),
    )
    ripple = 1.3 * noise(4.0)
    insula = np.hypot(X - 41 + 0.004 * Y**2 + ripple, ellipsoid((Y + 5, Z + 1), (21, 13)).clip(0))
    limb = np.hypot(0.9 * (Z + 1 - 0.4 * Y) + ripple, np.maximum(40 - X, np.abs(Y + 6) - 28).clip(0))
    return np.maximum(np.minimum(basal, np.minimum(insula, limb) - 1), -stem)


def _folds(surface: np.ndarray) -> list[np.ndarray]:
    """Three fields, in mm, whose zeros are sulci: mazes on the brain's surface, carried straight inward."""
    smooth = ndimage.gaussian_filter(surface, 2.5)
    slopes = np.gradient(smooth, STEP_MM)[::-1]
    feet = np.stack([axis - 0.8 * smooth * slope for axis, slope in zip((X, Y, Z), slopes, strict=True)], -1)
    rng, wavenumber, n_waves = np.random.default_rng(0), 2 * np.pi / _FOLD_MM, 14
    waves = rng.normal(size=(3, 3, n_waves))
    waves *= wavenumber / np.linalg.norm(waves, axis=1, keepdims=True)
    phases = rng.uniform(0, 2 * np.pi, n_waves).astype(np.float32)
    gain = float(np.sqrt(2 / n_waves) / (0.8 * wavenumber))
    return [gain * np.sin(feet @ wave + phases).sum(-1) for wave in waves.astype(np.float32)]
