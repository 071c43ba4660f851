"""Which disorders a seed has, and where. Nothing here draws an image."""

import dataclasses

import numpy as np

from ctjax.phantoms.objects import check_seed

DISORDERS = (
    "epidural",
    "subdural",
    "subarachnoid",
    "intraparenchymal",
    "intraventricular",
    "infarct",
    "tumor",
    "fracture",
    "hydrocephalus",
    "midline_shift",
    "encephalomalacia",
    "postoperative",
    "white_matter_disease",
)
_ABNORMAL_SHARE = 0.55  # as in Hooper's cohort
_COMPANIONS = {  # the chance that one disorder brings another, which then lies at the same place
    "epidural": {"fracture": 0.6, "midline_shift": 0.35},
    "subdural": {"midline_shift": 0.5},
    "subarachnoid": {"intraventricular": 0.2, "hydrocephalus": 0.15},
    "intraparenchymal": {"intraventricular": 0.25, "midline_shift": 0.35},
    "tumor": {"midline_shift": 0.4},
    "postoperative": {"encephalomalacia": 0.4},
}
# Separate streams of one seed, so that the anatomy can say nothing about the label.
ANATOMY_STREAM, _LABEL_STREAM, _LESION_STREAM = range(3)


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """A synthetic head's disorders, in the order of `DISORDERS`."""

    disorders: tuple[str, ...]

    @property
    def label(self) -> int:
        """1 for abnormal, 0 for normal."""
        return int(bool(self.disorders))


@dataclasses.dataclass(frozen=True)
class Site:
    """Where and how one disorder is drawn."""

    subtlety: float
    direction: tuple[float, float, float]  # unit vector from the centre of the vault
    dice: tuple[float, ...]  # uniform on [0, 1), for the disorder's own choices

    @property
    def side(self) -> float:
        return 1.0 if self.direction[0] > 0 else -1.0

    def grade(self, obvious: float, subtle: float) -> float:
        return obvious + self.subtlety * (subtle - obvious)


def stream(seed: int, purpose: int) -> np.random.Generator:
    check_seed(seed)
    return np.random.default_rng(np.random.SeedSequence(int(seed), spawn_key=(purpose,)))


def head_diagnosis(seed: int) -> Diagnosis:
    """The label and disorders of `head(seed)`, whatever its options, without drawing it."""
    rng = stream(seed, _LABEL_STREAM)
    if rng.uniform() >= _ABNORMAL_SHARE:
        return Diagnosis(())
    causes = [name for name in DISORDERS if name != "midline_shift"]  # a shift needs a mass
    first = causes[rng.integers(len(causes))]
    names = {first} | {name for name, chance in _COMPANIONS.get(first, {}).items() if rng.uniform() < chance}
    if rng.uniform() < 0.1:
        names.add("white_matter_disease")
    return Diagnosis(tuple(name for name in DISORDERS if name in names))


def random_site(seed: int, subtlety: tuple[float, float]) -> Site:
    rng = stream(seed, _LESION_STREAM)
    side, around, up = rng.choice([-1, 1]), rng.uniform(-0.85, 0.85), rng.uniform(0.15, 0.65)
    x, y, z = (
        float(v) for v in (side * np.cos(around) * np.cos(up), np.sin(around) * np.cos(up), np.sin(up))
    )
    return Site(rng.uniform(*subtlety), (x, y, z), tuple(rng.uniform(size=4).tolist()))
