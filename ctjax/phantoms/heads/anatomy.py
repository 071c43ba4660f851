"""What sets one healthy head apart (size, shape, pose and age), and how its tissues are painted."""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy.spatial.transform import Rotation

from ctjax.data.volume import AIR_HU
from ctjax.phantoms.heads import atlas
from ctjax.phantoms.heads.lattice import Points

CSF_HU, SCALP_HU = 6.0, 40.0
# Lets the disorders change the points at a stage: "skull", "displace", "tissue", "parenchyma" or "finish".
Disturb = Callable[[str, Points], None]


@dataclasses.dataclass(frozen=True)
class Anatomy:
    age_years: float
    matrix: np.ndarray  # (3, 4) from the scanner's frame to the atlas's: size and pose
    waves: np.ndarray  # (atlas axis, scanner axis, 3): amplitude, frequency and phase of the change in shape
    folds: np.ndarray  # (2, 3) weights of the atlas's folds, shared by the hemispheres and opposed
    lumps: tuple[float, float]
    atrophy: float  # about 0 to 1
    ventricles_mm: float  # how much wider than the atlas's
    vault_mm: float
    skin_mm: float  # how far outside the atlas's
    sinuses_mm: float  # how much smaller than the atlas's
    calcium_mm: float
    bone_hu: float
    white_hu: float
    grey_hu: float

    def displacement(self, axis: int, position: np.ndarray) -> np.ndarray:
        """(3, ...) what a position along one scanner axis adds to the atlas's x, y and z."""
        amplitude, frequency, phase = self.waves[:, axis].T[..., None]
        linear = self.matrix[:, axis, None] * position + self.matrix[:, 3:] / 3
        return (linear + amplitude * np.sin(frequency * position + phase)).astype(np.float32)


def random_anatomy(rng: np.random.Generator) -> Anatomy:
    age = rng.uniform(18, 92)
    atrophy = ((age - 18) / 74) ** 1.6 * rng.uniform(0.65, 1.1)
    waves = rng.uniform((0.4, 0.02, 0), (1.5, 0.045, 2 * np.pi), (3, 3, 3))
    turn, white_hu, vault_mm = rng.uniform((0, 26, 4.8), (2 * np.pi, 30, 7.6)).tolist()
    return Anatomy(
        age_years=age,
        matrix=_pose(rng),
        waves=waves,
        folds=np.linalg.qr(rng.normal(size=(3, 2)))[0].T * np.sqrt(0.5),
        lumps=(float(np.cos(turn)), float(np.sin(turn))),
        atrophy=atrophy,
        ventricles_mm=2.2 * atrophy + rng.uniform(-0.8, 0.4),
        vault_mm=vault_mm,
        skin_mm=vault_mm - 6 + rng.uniform(-0.8, 2.0),
        sinuses_mm=rng.uniform(-0.2, 0.6),
        calcium_mm=1.6 * atrophy + rng.uniform(-1.8, 0.4),
        bone_hu=rng.uniform(1250, 1650),
        white_hu=white_hu,
        grey_hu=white_hu + rng.uniform(8, 11),
    )


def _pose(rng: np.random.Generator) -> np.ndarray:
    turn = Rotation.from_euler("xyz", rng.uniform(-1, 1, 3) * (8, 4, 9), degrees=True).as_matrix()
    scale = rng.uniform(0.93, 1.02) * rng.uniform(0.96, 1.04, 3)
    matrix = turn / scale[:, None]
    return np.c_[matrix, -matrix @ rng.uniform((-5, 3, -3), (5, 8, 3))]


def paint_head(points: Points, anatomy: Anatomy, disturb: Disturb) -> np.ndarray:
    """The CT number at each point."""
    points.layers.update(atlas.skull()(points.x, points.y, points.z))
    points["skin"] -= anatomy.skin_mm
    points["bone"] = np.minimum(points["bone"], points["cavity"] - anatomy.vault_mm)
    points["hu"] = np.full_like(points.x, AIR_HU)
    disturb("skull", points)
    _paint_skull(points, anatomy)
    inside = np.flatnonzero(points["cavity"] < points.pixel_mm / 2)
    x, y, z, edge_mm = (values.take(inside) for values in (points.x, points.y, points.z, points.pixel_mm))
    brain = Points(x, y, z, edge_mm, {"depth": -points["cavity"].take(inside)})
    share, outer = brain.coverage(-brain["depth"]), points["hu"].take(inside)
    _paint_brain(brain, anatomy, disturb)
    points["hu"][inside] = outer + share * (brain["hu"] - outer)
    disturb("finish", points)
    return points["hu"]


def _paint_skull(points: Points, anatomy: Anatomy) -> None:
    points.paint(points["skin"], SCALP_HU)
    points.paint(points["skin"] + 1.8, -85.0)
    points.paint(np.maximum(points["flesh"], points["skin"] + 1), points["flesh_hu"])
    points.paint(points["bone"], anatomy.bone_hu)
    points.paint(np.maximum(points["bone"] + 1.8, 1.6 - points["cavity"]), points["marrow_hu"])
    points.paint(points["air"] + anatomy.sinuses_mm, AIR_HU)


def _paint_brain(brain: Points, anatomy: Anatomy, disturb: Disturb) -> None:
    disturb("displace", brain)
    _lay_tissues(brain, anatomy)
    disturb("tissue", brain)
    surface = np.minimum(brain["surface"], brain["depth"])
    deep = np.minimum(brain["nuclei"], brain["ventricles"])
    below = np.maximum(surface - brain["reach"], 6 - deep)  # negative as far in as the sulci go
    cortex = np.minimum(
        np.minimum(surface - 1, np.maximum(np.abs(brain["fold"]), below)) - 3, brain["nuclei"]
    )
    brain["hu"] = brain["white_hu"] + (brain["grey_hu"] - brain["white_hu"]) * (0.5 - 0.4 * cortex).clip(0, 1)
    _paint_fluid(brain, below)
    disturb("parenchyma", brain)
    septum = np.minimum(0.6 - np.abs(brain.x), brain.z - 7)
    brain.paint(np.maximum(brain["ventricles"], septum), brain["ventricle_hu"])
    brain.paint(brain["calcium"] - anatomy.calcium_mm + 0.4 * brain["lump"], 170.0)


def _lay_tissues(brain: Points, anatomy: Anatomy) -> None:
    """Fill the layers that disorders may change before anything is painted."""
    brain.layers.update(atlas.brain()(brain.x, brain.y, brain.z))
    side, cerebellum = (0.5 * brain.x).clip(-1, 1), (-0.5 * brain["tentorium"]).clip(0, 1)
    folds = [brain[f"fold{index}"] for index in range(3)]
    shared, opposed = (a * folds[0] + b * folds[1] + c * folds[2] for a, b, c in anatomy.folds.tolist())
    brain["fold"] = shared + side * opposed
    lump = brain["lump"] = anatomy.lumps[0] * brain["lump0"] + anatomy.lumps[1] * side * brain["lump1"]
    brain["reach"] = 14 + 2.5 * lump
    brain["sulci_mm"] = (
        (0.3 + 1.05 * anatomy.atrophy) * (1 - 0.5 * cerebellum) * (0.85 + 0.016 * brain.z).clip(0.5, 1.2)
    )
    brain["ventricles"] -= anatomy.ventricles_mm + 0.2 * lump
    brain["white_hu"] = anatomy.white_hu + 0.5 * lump + 4 * cerebellum
    constants = {"grey_hu": anatomy.grey_hu, "csf_hu": CSF_HU, "ventricle_hu": CSF_HU}
    brain.layers.update({name: np.full_like(lump, hu) for name, hu in constants.items()})


def _paint_fluid(brain: Points, below: np.ndarray) -> None:
    """Sulci, fissures and cisterns, and the falx and tentorium that lie in them."""
    width, dura = brain["sulci_mm"], brain.coverage(brain["dura"])
    sulci = brain.sheet(brain["fold"], width * (-0.14 * below).clip(0, 1.2))
    spaces = brain.coverage(np.minimum(brain["cisterns"] + 0.5 - width, brain["depth"] - 1.5 * width))
    fissure = dura * brain.sheet(brain.x, 0.5 + 1.3 * width)
    brain.blend("hu", brain["csf_hu"], np.maximum(np.maximum(sulci, spaces), fissure))
    # Spread wider than the gap between planes: a sharp, sloping sheet would show once for each of them.
    tentorium = (0.24 - 0.1 * np.abs(brain["tentorium"])).clip(0) * (0.1 * brain.y - 1.5).clip(0, 1)
    brain.blend("hu", 62.0, dura * np.maximum(brain.sheet(brain.x, 0.5), tentorium))
