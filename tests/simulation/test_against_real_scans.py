"""`rescan` beside real second scans: kernels/, mayo/pairs and body/LIDC-IDRI-0001, -0314 and HCC_006."""

import jax
import numpy as np
import pytest

import ctjax
from tests.simulation import truth

KEY = jax.random.key(0)
pytestmark = pytest.mark.filterwarnings("ignore:.*slices seem to be missing")


@pytest.fixture(scope="module")
def chest(real_data):
    return {name: truth.chest(real_data, name) for name in ("B10f", "B30f", "B50f", "B70f")}


@pytest.mark.parametrize(
    ("own", "new", "most"),
    [("B50f", "B30f", 0.3), ("B70f", "B30f", 0.3), ("B30f", "B50f", 0.5), ("B30f", "B70f", 0.5)],
)
@pytest.mark.parametrize("told", [True, False])
def test_siemens_kernels(chest, own, new, most, told):
    source, real, flat = chest[own], chest[new].hu, truth.flat_tissue(chest["B10f"].hu)
    made = ctjax.rescan(source, KEY, kernel=new, source_kernel=own if told else None).hu
    assert truth.left(made, source.hu, real) < most
    assert truth.noise_hu(made, flat) == pytest.approx(truth.noise_hu(real, flat), rel=0.1)
    if new != "B30f":
        ours, theirs = (truth.emphysema(hu, source.hu) for hu in (made, real))
        assert ours == pytest.approx(theirs, rel=0.1, abs=1)


def test_like_another_patient_with_no_tags(real_data, chest):
    example = truth.untagged(ctjax.read(real_data / "mayo/pairs/L143_B30_3mm/full"))
    made = ctjax.rescan(chest["B70f"], KEY, like=example)
    assert truth.left(made.hu, chest["B70f"].hu, chest["B30f"].hu) < 0.55
    assert {"thickness", "dose"} <= set(made.header.partial)  # one slice, and the example has more photons
    assert "noise cannot be taken out" in " ".join(made.header.notes)


def test_like_compares_the_dose(real_data):
    full, quarter = (volume.take(1) for volume in truth.mayo(real_data, "L143_B30_3mm"))
    made = ctjax.rescan(full, KEY, like=quarter)
    assert truth.strengths(made.hu, full.hu, quarter.hu)[0] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("own", "new", "most"), [("YA", "UB", 0.3), ("UB", "YA", 0.5)])
def test_philips_kernels(real_data, own, new, most):
    source, real = (truth.philips(real_data, f"{name}-1mm") for name in (own, new))
    assert truth.left(ctjax.rescan(source, KEY, kernel=new).hu, source.hu, real.hu) < most


@pytest.mark.parametrize("name", truth.MAYO)
def test_a_lower_dose_moves_measurements_as_the_real_one_does(real_data, name):
    full, quarter = truth.mayo(real_data, name)
    made = ctjax.rescan(full, KEY, dose=0.25).hu
    assert np.abs(list(truth.measure_errors(made, full.hu, quarter.hu).values())).mean() < 0.08
    np.testing.assert_allclose(truth.strengths(made, full.hu, quarter.hu)[:2], 1, atol=0.08)


@pytest.mark.parametrize("name", ["UB-1mm", "UB-5mm", "YA-1mm"])
def test_a_quarter_dose_doubles_the_noise_of_a_phantom_with_little_flat_tissue(real_data, name):
    source = truth.philips(real_data, name)
    assert truth.gain_in_flat_patches(ctjax.rescan(source, KEY, dose=0.25).hu, source.hu) == pytest.approx(
        2, rel=0.2
    )


def test_thinner_slices_come_closer_to_real_ones(real_data):
    thick, thin = (truth.philips(real_data, name) for name in ("UB-5mm", "UB-1mm"))
    made = ctjax.rescan(thick, KEY, thickness=1)
    np.testing.assert_allclose(made.z_mm, thin.z_mm, atol=0.01)
    assert truth.left(made.hu, truth.interpolated(thick, thin.z_mm), thin.hu) < 1
    assert made.header.partial == ("thickness",)


def test_thinner_slices_raise_the_emphysema_index(real_data):
    source = ctjax.read(real_data / "body/LIDC-IDRI-0001").take(slice(4))
    made = ctjax.rescan(source, KEY, thickness=1.25).hu
    assert truth.emphysema(made, made) > 1.1 * truth.emphysema(source.hu, source.hu)


@pytest.mark.parametrize("name", ["HCC_006", "LIDC-IDRI-0314"])
def test_coarse_pixels(real_data, name):
    assert truth.coarse_ratio(ctjax.read(real_data / "body" / name).take(slice(8)), KEY) == pytest.approx(
        1, abs=0.2
    )
