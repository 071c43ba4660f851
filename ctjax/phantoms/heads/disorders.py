"""How each disorder changes a head, at unenhanced CT numbers.

A disorder is one or more functions, each run at a stage of the painting:
"skull" on the shapes outside the brain; "displace" on the brain's coordinates; "tissue" on its shapes and
tissue values; "parenchyma" on its painted CT numbers, before the ventricles; "finish" on the whole image.
"""

from collections.abc import Callable

import numpy as np

from ctjax.data.volume import AIR_HU
from ctjax.phantoms.heads.anatomy import CSF_HU, SCALP_HU
from ctjax.phantoms.heads.atlas import VAULT_MM
from ctjax.phantoms.heads.findings import Site
from ctjax.phantoms.heads.lattice import Points

Step = Callable[[Points, Site], None]


def _inside(shape: np.ndarray, edge_mm: float) -> np.ndarray:
    """From 0 outside a shape to 1 inside, over a soft edge."""
    return (0.5 - shape / edge_mm).clip(0, 1)


def _center(site: Site, share: float) -> list[float]:
    """The place `share` of the way out to the inner table."""
    return [share * radius * along for radius, along in zip(VAULT_MM, site.direction, strict=True)]


def _across(points: Points, site: Site) -> np.ndarray:
    """About how far, along the vault, the place above each point is from the site, in mm."""
    x, y, z = points.x / VAULT_MM[0], points.y / VAULT_MM[1], points.z / VAULT_MM[2]
    dx, dy, dz = site.direction
    return 72 * np.sqrt(np.abs(2 - 2 * (x * dx + y * dy + z * dz) / np.sqrt(x * x + y * y + z * z + 1e-6)))


def _blood_hu(site: Site) -> float:
    return site.grade(72, 55) + 8 * site.dice[0] - 4


def _efface(brain: Points, share: np.ndarray) -> None:
    brain["sulci_mm"] *= 1 - share
    brain["cisterns"] += 1.5 * share


def _collect(brain: Points, thickness_mm: np.ndarray, hu: float) -> None:
    """Lift the brain off the skull, above the tentorium."""
    thickness_mm = thickness_mm * _inside(3 - brain["tentorium"], 6) * _inside(-22 - brain.z, 12)
    _efface(brain, (thickness_mm / 4).clip(0, 1))
    brain["depth"] = brain["depth"] - thickness_mm
    brain["collection"] = brain.coverage(brain["depth"]) * (2 * thickness_mm).clip(0, 1)
    brain["collection_hu"] = hu + 2 * brain["lump"]


def _paint_collection(brain: Points, site: Site) -> None:
    brain.blend("hu", brain["collection_hu"], brain["collection"])


def _epidural(brain: Points, site: Site) -> None:
    """A lens, convex towards the brain."""
    profile = (1 - (_across(brain, site) / site.grade(40, 17)) ** 2).clip(0)
    _collect(brain, site.grade(23, 5) * profile * _inside(3 - site.side * brain.x, 4), _blood_hu(site))


def _subdural(brain: Points, site: Site) -> None:
    """A crescent over one hemisphere that stops at the falx. One in four is chronic, and dark."""
    profile = (1 - (_across(brain, site) / site.grade(105, 55)) ** 2).clip(0)
    thickness_mm = site.grade(13, 2.8) * profile * _inside(6 - site.side * brain.x, 10)
    _collect(brain, thickness_mm, 18.0 if site.dice[1] < 0.25 else _blood_hu(site))


def _subarachnoid(brain: Points, site: Site) -> None:
    """Blood in place of fluid: in a few sulci, and when more obvious in the basal cisterns too."""
    share = _inside(brain.distance(_center(site, 0.9)) - site.grade(55, 22), 12)
    if site.subtlety < 0.6:
        share = np.maximum(share, _inside(brain.distance((0, -10, -18)) - site.grade(65, 10), 15))
    brain.blend("csf_hu", _blood_hu(site) - 3, share)
    brain.blend("sulci_mm", np.maximum(brain["sulci_mm"], site.grade(1.0, 0.9)), share)


def _mass(brain: Points, site: Site, obvious_mm: float, subtle_mm: float) -> np.ndarray:
    """A lobulated ball in the deep or lobar white matter."""
    radius = site.grade(obvious_mm, subtle_mm)
    return brain.distance(_center(site, 0.5 + 0.14 * site.dice[2])) - radius * (1 + 0.08 * brain["lump"])


def _swell(brain: Points, mass: np.ndarray, edema: np.ndarray) -> None:
    """Vasogenic oedema, which spares grey matter, and pressure on the sulci and ventricle nearby."""
    brain.blend("white_hu", 17.0, _inside(edema, 5) * _inside(4 - np.abs(brain.x), 4))
    brain.blend("grey_hu", 24.0, _inside(mass - 2.5, 3))  # but not the rim against the mass
    _efface(brain, _inside(edema - 6, 14))
    brain["ventricles"] = np.maximum(brain["ventricles"] + 2 * _inside(mass - 8, 16), 1 - mass)
    brain["calcium"] = np.maximum(brain["calcium"], 3 - mass)
    brain["mass"] = np.maximum(mass, 2 - brain["depth"])


def _hematoma(brain: Points, site: Site) -> None:
    mass = _mass(brain, site, 21, 4.5)
    _swell(brain, mass, mass - site.grade(6, 2))


def _paint_hematoma(brain: Points, site: Site) -> None:
    brain.paint(0.7 * brain["mass"], _blood_hu(site) + 2.5 * brain["lump0"])


def _tumor(brain: Points, site: Site) -> None:
    mass = _mass(brain, site, 19, 6.5)
    _swell(brain, mass, mass - site.grade(17, 4) * (1 + 0.2 * brain["lump1"]))


def _paint_tumor(brain: Points, site: Site) -> None:
    """A little denser than cortex, and often necrotic inside if large."""
    brain.paint(0.5 * brain["mass"], 42 + 8 * site.dice[0] + 2 * brain["lump1"])
    if site.dice[1] < 0.7:
        brain.paint(0.4 * (brain["mass"] + 7 + 1.5 * brain["lump0"]), 19.0)


def _intraventricular(brain: Points, site: Site) -> None:
    """Blood that layers in the occipital horns and, when more obvious, casts one ventricle."""
    level = site.grade(16, 33) - brain.y
    cast = np.maximum(brain.distance((site.side * 13, 5, 14)) - site.grade(48, -12), -site.side * brain.x - 2)
    share = brain.coverage(np.minimum(np.maximum(level, -15 - brain.z), cast))
    brain.blend("ventricle_hu", _blood_hu(site), share)
    brain["ventricles"] -= site.grade(1.5, 0.5) * share


def _territory(brain: Points, site: Site, half_width_mm: float, depth_mm: float) -> np.ndarray:
    """A wedge with its base on the cortex of one hemisphere."""
    wedge = np.maximum(_across(brain, site) - half_width_mm, brain["depth"] - depth_mm) + 2 * brain["lump"]
    return np.maximum(wedge, np.maximum(3 - site.side * brain.x, 2 - brain["tentorium"]))


def _infarct(brain: Points, site: Site) -> None:
    """Cytotoxic oedema: grey and white matter darken to one value, and swell."""
    share = _inside(_territory(brain, site, site.grade(48, 19), site.grade(40, 22)), 5)
    dead_hu = brain["white_hu"] - site.grade(12, 3)
    brain.blend("white_hu", dead_hu, share)
    brain.blend("grey_hu", dead_hu + 1, share)
    _efface(brain, share)


def _encephalomalacia(brain: Points, site: Site) -> None:
    """Lost tissue, nearly as dark as fluid, in a rim of gliosis; the sulci and ventricle widen towards it."""
    wedge = _territory(brain, site, site.grade(32, 10), site.grade(34, 15))
    for name in ("white_hu", "grey_hu"):
        brain.blend(name, 21.0, _inside(wedge - 3, 5))
        brain.blend(name, CSF_HU + 4 + 1.5 * brain["lump1"], _inside(wedge, 2.5))
    brain["sulci_mm"] += 0.7 * _inside(wedge - 8, 10)
    brain["ventricles"] -= site.grade(3.5, 0.5) * _inside(brain.distance(_center(site, 0.35)) - 20, 22)


def _hydrocephalus(brain: Points, site: Site) -> None:
    """Ballooned ventricles and temporal horns with tight sulci, unlike atrophy, and seepage around them."""
    brain["ventricles"] -= site.grade(7.5, 2.6) * (1 - 0.5 * _inside(np.hypot(brain.x, brain.z + 8) - 10, 8))
    brain["sulci_mm"] *= site.grade(0.1, 0.5)
    brain["white_hu"] -= site.grade(9, 0) * _inside(brain["ventricles"] - 4, 7) * _inside(-brain.z - 5, 10)


def _white_matter_disease(brain: Points, site: Site) -> None:
    """Dark caps and patches around both lateral ventricles, confluent when severe."""
    reach = brain["ventricles"] - site.grade(15, 4) - 3 * brain["lump"] - 0.05 * np.abs(brain.y)
    share = _inside(reach, 7) * _inside(-brain.z, 12) * _inside(11 - np.abs(brain.x), 8)
    brain["white_hu"] -= site.grade(11, 5.5) * share


def _midline_shift(brain: Points, site: Site) -> None:
    """Push the middle of the brain away from the mass, and narrow the ventricle on its side."""
    bulge = np.exp(-((brain.y / 58) ** 2) - ((brain.z - 12) / 36) ** 2) * (brain["depth"] / 42).clip(0, 1)
    brain.x = brain.x + site.side * site.grade(14, 4) * bulge


def _compress_ventricle(brain: Points, site: Site) -> None:
    brain["ventricles"] += site.grade(2.2, 0.6) * _inside(4 - site.side * brain.x, 6)


def _cut(points: Points, share: np.ndarray) -> None:
    """Replace that share of the vault's bone with soft tissue."""
    bone = points.coverage(points["bone"] - 0.5) * points.coverage(-points["cavity"] - 0.5)
    points.blend("hu", SCALP_HU, share * bone * (points["hu"] > SCALP_HU))


def _scalp_swelling(points: Points, site: Site) -> None:
    """None in subtle cases, where it would be easier to see than the bone beneath."""
    lift = max(site.grade(6, -3), 0.0) * (1 - (_across(points, site) / 38) ** 2).clip(0)
    points["skin"] -= lift
    points["flesh"] -= 1.6 * lift


def _fracture(points: Points, site: Site) -> None:
    """A wandering, nearly upright crack through both tables."""
    (dx, dy, _), height = site.direction, points.z - _center(site, 1.0)[2]
    offset = (points.x * dy * VAULT_MM[1] - points.y * dx * VAULT_MM[0]) / 68
    offset += (site.dice[3] - 0.5) * 0.6 * height + 1.2 * np.sin(height / 6)
    half_mm = site.grade(1.6, 0.4) * _inside(_across(points, site) - site.grade(50, 26), 10)
    _cut(points, points.sheet(offset, half_mm))


def _craniotomy(points: Points, site: Site) -> None:
    """A bone flap in its saw cut, with a burr hole, metal plates and, if recent, air beneath."""
    edge = _across(points, site) - site.grade(38, 15)
    along = points.y - _center(site, 1.0)[1]
    level = np.abs(points.z - _center(site, 1.0)[2])
    burr_hole = np.maximum(np.sqrt(edge**2 + level**2) - 5, along)
    _cut(points, np.maximum(points.sheet(edge, site.grade(1.3, 0.7)), points.coverage(burr_hole)))
    plates = points.coverage(np.maximum(np.abs(edge) - 6, level - 2.5))
    points.blend("hu", 2800.0, plates * points.sheet(points["bone"] - 0.6, 0.6) * (points["cavity"] > 2))
    if site.subtlety < 0.6:
        pocket = np.maximum(np.maximum(edge, along + 4), -points["cavity"] - site.grade(6, 0))
        points.paint(np.maximum(pocket, points["cavity"] + 0.6), AIR_HU)


STEPS: dict[str, dict[str, Step]] = {
    "epidural": {"tissue": _epidural, "parenchyma": _paint_collection},
    "subdural": {"tissue": _subdural, "parenchyma": _paint_collection},
    "subarachnoid": {"tissue": _subarachnoid},
    "intraparenchymal": {"tissue": _hematoma, "parenchyma": _paint_hematoma},
    "intraventricular": {"tissue": _intraventricular},
    "infarct": {"tissue": _infarct},
    "tumor": {"tissue": _tumor, "parenchyma": _paint_tumor},
    "fracture": {"skull": _scalp_swelling, "finish": _fracture},
    "hydrocephalus": {"tissue": _hydrocephalus},
    "midline_shift": {"displace": _midline_shift, "tissue": _compress_ventricle},
    "encephalomalacia": {"tissue": _encephalomalacia},
    "postoperative": {"skull": _scalp_swelling, "finish": _craniotomy},
    "white_matter_disease": {"tissue": _white_matter_disease},
}
