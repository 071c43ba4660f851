import numpy as np
import pytest

from ctjax import kernel_response
from ctjax.physics.kernels import KERNELS, kernel_name, sharpness


def test_every_published_spectrum_is_met(real_data):
    table = np.genfromtxt(real_data / "kernels/noise-spectra.csv", delimiter=",", dtype=None, names=True)
    names = set(table["kernel"])
    assert len(names) == 26
    for name in names:
        rows = table[(table["kernel"] == name) & (table["cycles_per_mm"] > 0.15)]
        f, measured = rows["cycles_per_mm"], np.sqrt(rows["power"] / rows["power"].sum())
        ours = np.sqrt(f) * kernel_response(name, f)
        assert np.linalg.norm(ours / np.linalg.norm(ours) - measured) < 0.08, name


@pytest.mark.parametrize(("name", "half", "tenth"), [("B30f", 3.5, 5.9), ("B40f", 4.4, 7.2)])
def test_published_resolution(name, half, tenth):
    """In lp/cm, with the blur of a 0.45 mm aperture that a measured MTF holds."""
    f = np.linspace(0, 1, 1001)
    mtf = kernel_response(name, f) * np.sinc(0.45 * f)
    assert [10 * f[(mtf < level).argmax()] for level in (0.5, 0.1)] == pytest.approx([half, tenth], rel=0.12)


def test_every_window_keeps_the_mean_in_any_letter_case():
    for name in KERNELS:
        assert kernel_response(name.swapcase(), np.zeros(1)) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("spelling", "known"),
    {
        "B30s": "B30f",
        "B30": "B30f",
        "Br40": "B40f",
        "I30f\\3": "B30f",
        "Br59d": "B60f",
        "FC13": "B26f",
    }.items(),
)
def test_other_spellings(spelling, known):
    assert kernel_name(spelling) == known


@pytest.mark.parametrize(
    ("name", "nearest"), [("B99f", "B[0-9]+f"), ("STANDRD", "STANDARD"), ("D70", "D[1-5]0")]
)
def test_an_unknown_kernel_is_refused_with_the_nearest(name, nearest):
    with pytest.raises(ValueError, match=f"nearest names are {nearest}"):
        kernel_response(name, np.zeros(1))


def test_sharpness_orders_kernels():
    names = ["B10f", "B30f", "STANDARD", "B50f", "B70f"]
    assert sorted(names, key=sharpness) == names
