"""The simulator as a pure function, and its noise beside that of real sinograms. All scans are synthetic."""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.ndimage

import ctjax
from ctjax import FanBeam, Grid, Protocol, Volume
from ctjax.cli import main
from ctjax.data import Header
from ctjax.phantoms.ellipses import Ellipse, ellipse_image
from ctjax.physics.spectra import iodine_hu
from tests.simulation.truth import blurred

KEY = jax.random.key(0)
GRID, SCANNER = Grid((256, 256), 1.0), FanBeam(570.0, 1040.0, 640, 0.8, 720, channel_offset=0.25)
MU = ellipse_image([Ellipse(0, 0, 120, 80, 0.0192), Ellipse(-70, 0, 18, 18, 0.01)], GRID)
CLEAN = np.asarray(ctjax.mu_to_hu(MU))
MIDDLE = np.s_[:, 96:160, 110:200]


def scanned(dose=1.0, n=1, count=4, seed=0):
    """Noise drawn in a sinogram and reconstructed, which shares no code with the simulator's."""
    sinogram = np.broadcast_to(ctjax.project(MU, GRID, SCANNER), (count, 720, 640))
    photons = ctjax.incident_photons(sinogram, SCANNER, 4e5 * dose)
    noisy = ctjax.add_noise(jax.random.key(seed), sinogram, photons, electronic_variance=0)
    hu = ctjax.mu_to_hu(ctjax.fbp(noisy[:, ::n], GRID, SCANNER.every_nth_view(n), kernel="B30f"))
    return dataclasses.replace(Volume.from_array(hu, (3, 1, 1)), header=Header(kernel="B30f"))


@pytest.fixture(scope="module")
def scan():
    return scanned()


def streaks(noise):
    """Their strength and direction, as one complex number."""
    down, across = np.fft.fftfreq(noise.shape[1])[:, None], np.fft.fftfreq(noise.shape[2])
    power = (np.abs(np.fft.fft2(noise)) ** 2).mean(0) * (np.abs(np.hypot(down, across) - 0.26) < 0.23)
    return np.average(np.exp(2j * np.arctan2(down, across)), weights=power)


def test_painted_noise_has_the_strength_and_direction_of_reconstructed_noise(scan):
    ours = ctjax.rescan(scan, KEY, dose=0.25).hu - scan.hu
    real = (scanned(1 / 3, seed=1).hu - scanned(1 / 3, seed=2).hu) / 2**0.5
    for place in (
        np.s_[:, 104:152, 104:152],
        np.s_[:, 104:152, 190:238],
        np.s_[:, 56:90, 100:160],
        np.s_[:, 70:110, 170:210],
    ):
        assert ours[place].std() == pytest.approx(real[place].std(), rel=0.12)
        assert abs(streaks(ours[place]) - streaks(real[place])) < 0.1
    assert abs(streaks(real[:, 104:152, 190:238])) > 0.1


def test_fewer_views_bring_the_noise_of_their_fewer_photons(scan):
    ours = ctjax.rescan(scan, KEY, every_nth_view=12, scanner=SCANNER)
    other = ctjax.rescan(scanned(seed=3), jax.random.key(1), every_nth_view=12, scanner=SCANNER)
    real = scanned(n=12, seed=1).hu - scanned(n=12, seed=2).hu
    assert (ours.hu - other.hu)[MIDDLE].std() == pytest.approx(real[MIDDLE].std(), rel=0.12)


@pytest.mark.slow
def test_simulate_under_jit_vmap_and_grad(scan):
    small = Volume.from_array(scan.hu[:2, 96:160, 128:192], (3, 1, 1))
    acquisition = ctjax.estimate_acquisition(small, source_kernel="B30f")

    def spread(key, hu, acquisition, dose, strength):
        return ctjax.simulate(key, hu, acquisition, Protocol(dose=dose, kernel=strength))[1].std()

    both = jax.jit(jax.vmap(jax.value_and_grad(spread, (3, 4)), (None, None, None, 0, 0)))
    values, (by_dose, by_kernel) = both(
        KEY, small.hu, acquisition, np.array([0.3, 0.303, 0.3]), np.array([35, 35, 35.1])
    )
    values, by_dose, by_kernel = np.array([values, by_dose, by_kernel])
    plain = ctjax.twins(small, acquisition, KEY, [Protocol(dose=0.3, kernel="D35")])[0].low
    assert values[0] == pytest.approx(plain.hu.std(), rel=1e-3)
    assert by_dose[0] == pytest.approx((values[1] - values[0]) / 0.003, rel=0.05)
    assert by_kernel[0] == pytest.approx((values[2] - values[0]) / 0.1, rel=0.05)


def test_noise_that_is_coarse_and_alike_along_z_is_copied():
    """As iterative reconstruction leaves it, though no kernel does."""
    white = np.random.default_rng(0).normal(size=(2, 12, 256, 256))
    noise = scipy.ndimage.gaussian_filter(0.35 * white[0] + blurred(white[1], 1), (0.8, 0.6, 0.6))
    noise *= 10 / noise.std()
    source = dataclasses.replace(
        Volume.from_array(CLEAN + noise, (1, 0.7, 0.7)), header=Header(kernel="I30f\\3")
    )
    ours, real = (ctjax.rescan(source, KEY, dose=0.5).hu - source.hu)[MIDDLE], noise[MIDDLE]
    assert ours.std() == pytest.approx(real.std(), rel=0.2)
    assert blurred(ours, 1.5).std() / ours.std() == pytest.approx(
        blurred(real, 1.5).std() / real.std(), rel=0.2
    )
    likeness = [np.corrcoef(x[1:].ravel(), x[:-1].ravel())[0, 1] for x in (ours, real)]
    assert likeness[0] == pytest.approx(likeness[1], abs=0.1)


def test_a_denoised_scan_gets_the_noise_of_its_dose(scan):
    ours, real = (ctjax.rescan(x, KEY, dose=0.25).hu - x.hu for x in (ctjax.denoise(scan), scan))
    assert ours[MIDDLE].std() == pytest.approx(real[MIDDLE].std(), rel=0.2)


def test_where_no_noise_shows_photons_are_asked_for():
    lumps = blurred(np.random.default_rng(0).normal(0, 3000, (1, 64, 64)), 2.5).clip(-1000)
    volume = Volume.from_array(lumps, (3, 0.7, 0.7))
    with pytest.raises(ValueError, match="--photons"):
        ctjax.rescan(volume, KEY, dose=0.5)
    assert ctjax.estimate_acquisition(volume, photons=1e5).photons == pytest.approx(1e5)


def test_measured_photons_can_be_given_back(scan):
    photons = ctjax.estimate_acquisition(scan, scanner="ge").photons
    again = ctjax.rescan(scan, KEY, dose=0.5, photons=photons, scanner="ge")
    np.testing.assert_allclose(again.hu, ctjax.rescan(scan, KEY, dose=0.5).hu, atol=0.01)


def test_iodine_follows_published_attenuation():
    """Bae 2010, Radiology 256: about 40, 30 and 26 HU for each mg/ml."""
    assert [iodine_hu(kvp) for kvp in (80, 100, 120)] == pytest.approx([40, 30, 26], rel=0.1)


def test_an_enhanced_liver_brightens_at_a_lower_voltage(scan):
    liver = np.hypot(*np.mgrid[-128:128, -160:96]) < 45
    source = dataclasses.replace(scan, hu=scan.hu + 120 * liver)
    change = ctjax.rescan(source, KEY, kvp=80, scanner=SCANNER).hu - source.hu
    assert change[:, 118:138, 150:170].mean() == pytest.approx(60 * (40 / 26 - 1), rel=0.15)
    assert abs(change[:, 60:70, 100:130].mean()) < 2
    np.testing.assert_allclose(ctjax.rescan(source, KEY, kvp=120, scanner=SCANNER).hu, source.hu, atol=0.01)


@pytest.mark.parametrize("options", [{"kvp": 80}, {"every_nth_view": 4}])
def test_whole_rays_are_refused_on_a_crop(scan, options):
    with pytest.raises(ValueError, match="this is a crop"):
        ctjax.rescan(Volume.from_array(scan.hu[MIDDLE], (3, 1, 1)), KEY, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dose": 1e-6}, "no photons are left"),
        ({"dose": 0.002, "photons": 1e3}, "too few to make an image"),
        ({"center": (900, 0)}, r"outside the scan, whose own centre is \(-?0, -?0\)"),
        ({"dose": 0.5, "photons": [1, 2]}, "one for each of 4 slices"),
        ({"pitch": 1}, "A protocol has no pitch"),
    ],
)
def test_junk_is_refused(scan, options, message):
    with pytest.raises(ValueError, match=message):
        ctjax.rescan(scan, KEY, **options)


def test_values_that_are_not_hu_are_refused(scan):
    with pytest.raises(ValueError, match="not CT in HU"):
        ctjax.rescan(dataclasses.replace(scan, hu=(scan.hu.clip(-1000, 400) + 1000) / 1400), KEY, dose=0.5)


def test_a_result_says_what_is_faithful_and_what_stood_in(scan):
    header = ctjax.rescan(scan, KEY, kernel="Br20", dose=0.5).header
    assert (header.faithful, header.partial, header.kernel) == (("dose", "kernel"), (), "B20f")
    assert "Br20 was simulated as B20f" in header.notes[0]
    assert ctjax.rescan(scan, KEY, kernel="EDGE", source_kernel="B10f").header.partial == ("kernel",)


def test_inspect(scan, tmp_path, capsys):
    ctjax.write(scan, tmp_path / "scan")
    assert main(["inspect", str(tmp_path / "scan")]) == 0
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert lines["image"] == "256 x 256 pixels of 1 x 1 mm, FOV 256 mm"
    assert lines["kernel"].startswith("B30f")
    tissue = scipy.ndimage.binary_erosion(np.abs(CLEAN) < 1, iterations=4)
    assert float(lines["noise"].split()[0]) == pytest.approx((scan.hu - CLEAN)[:, tissue].std(), rel=0.1)
    assert all("Trust" in lines[name] for name in ("kernel", "noise", "dose"))


def test_another_fov_keeps_detail_finer_than_any_clinical_kernel():
    hu = np.random.default_rng(0).normal(0, 300, (1, 200, 200))
    np.testing.assert_allclose(ctjax.rescan(Volume.from_array(hu, (0.1,) * 3), KEY, fov=20).hu, hu, atol=0.5)
