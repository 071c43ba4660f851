"""What sets one synthetic patient apart: size, build, fat and contrast phase."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from ctjax.phantoms.abdomens import atlas
from ctjax.phantoms.shapes import Loft, spline


@dataclasses.dataclass(frozen=True)
class Tissues:
    """Typical CT numbers at 120 kV in one contrast phase."""

    artery: float
    portal_vein: float
    vein: float
    liver: float
    spleen: float
    pancreas: float
    cortex: float
    medulla: float
    bowel_wall: float
    muscle: float


PHASES = {
    "unenhanced": Tissues(42, 38, 38, 58, 48, 42, 34, 30, 32, 48),
    "arterial": Tissues(300, 125, 75, 76, 125, 112, 185, 75, 80, 54),
    "portal": Tissues(160, 175, 145, 108, 118, 92, 185, 125, 90, 58),
}


@dataclasses.dataclass(frozen=True)
class Patient:
    """A deformation of the atlas, and the tissues that fill it."""

    phase: str
    hu: Tissues
    fat_hu: float
    obesity: float  # 0 to 1
    scale: np.ndarray  # (2,) across and front to back
    waves: np.ndarray  # (wave, 5): x and y frequency, phase, x and y amplitude

    def place(self, points: ArrayLike) -> np.ndarray:
        """Atlas points (..., 2 or more) in this patient. Only x and y move."""
        placed = np.array(points, float)
        xy = placed[..., :2]
        xy += np.sin(xy @ self.waves[:, :2].T + self.waves[:, 2]) @ self.waves[:, 3:] - (0, 6)
        xy *= self.scale
        return placed

    def organ(
        self, rng: np.random.Generator, organ: atlas.Organ, *, vary_mm: float, cap_mm: float = np.inf
    ) -> Loft:
        """An organ, shifted as a whole and reshaped point by point by about `vary_mm`."""
        shift, lift = rng.normal(0, vary_mm, 2), rng.normal(0, 1.5 * vary_mm)
        outlines = {
            z + lift: self.place(outline + shift + rng.normal(0, 0.6 * vary_mm, (len(outline), 2)))
            for z, outline in organ.items()
        }
        return Loft(outlines, cap_mm=cap_mm)

    def path(self, rng: np.random.Generator, path: atlas.Path, *, vary_mm: float) -> np.ndarray:
        """A smooth path (point, 4) whose ends stay put, so that vessels still meet."""
        points = self.place(path)
        points[1:-1, :3] += rng.normal(0, vary_mm, (len(path) - 2, 3))
        points[:, 3] *= rng.uniform(0.85, 1.12)
        return spline(points, 3 * len(path))


def random_patient(rng: np.random.Generator) -> Patient:
    phase = str(rng.choice(list(PHASES), p=[0.15, 0.25, 0.6]))
    plain, enhanced = (np.array(dataclasses.astuple(PHASES[name])) for name in ("unenhanced", phase))
    hu = plain + rng.uniform(0.8, 1.2) * (enhanced - plain) + rng.normal(0, 3, plain.shape)
    obesity, size = rng.beta(1.8, 2.2), rng.uniform(0.88, 1.03)
    scale = size * np.array([1 + 0.06 * obesity, rng.uniform(0.8, 0.92) + 0.14 * obesity])
    waves = np.c_[rng.normal(0, 0.011, (6, 2)), rng.uniform(0, 2 * np.pi, 6), rng.normal(0, 2.0, (6, 2))]
    return Patient(phase, Tissues(*hu.tolist()), rng.uniform(-112, -92), obesity, scale, waves)
