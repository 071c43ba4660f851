"""`rescan` and `twins`, on phantoms whose truth is known and on Mayo's real pairs."""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.ndimage

import ctjax
from ctjax import Protocol, Volume, metrics
from ctjax.data import DataWarning, Header
from ctjax.phantoms import abdomen, cylinder
from ctjax.report.denoising.paper import RMSE_HU

KEY = jax.random.key(0)
pytestmark = pytest.mark.filterwarnings("ignore::ctjax.data.DataWarning")


@pytest.fixture(scope="module")
def water():
    volume = cylinder(diameter_mm=240, n_slices=24, size=512, pixel_mm=0.55)
    return volume, ctjax.phantom_acquisition(volume)


def scanned(water, **changes):
    """Full and low dose of the water cylinder, simulated from its noise-free truth."""
    protocol = Protocol(**{"fov_mm": 300, "kernel": "D30", "thickness_mm": 3, "z_mm": (-3, 0, 3), **changes})
    return ctjax.twins(*water, jax.random.key(7), [protocol])[0]


@pytest.fixture(scope="module")
def clinical(water):
    return scanned(water).full


def noise(hu):
    return hu[:, 176:336, 176:336].std()


def test_noise_ratios_follow_hubers_table():
    volume = abdomen(1, n_slices=7).volume
    base = Protocol(dose=0.25, fov_mm=275, kernel="D30", thickness_mm=3, matrix=512, z_mm=(0,))
    changes = {"baseline": {}} | {f"kernel=D{k}": {"kernel": f"D{k}"} for k in (10, 20, 40, 50)}
    changes |= {f"thickness={t}": {"thickness_mm": t} for t in (1, 2, 4, 5)}
    protocols = [dataclasses.replace(base, **change) for change in changes.values()]
    pairs = ctjax.twins(volume, ctjax.phantom_acquisition(volume), KEY, protocols)
    ours = np.array([metrics.rmse(low.hu, full.hu) for full, low in pairs])
    theirs = np.array([RMSE_HU[name][0] for name in changes])
    np.testing.assert_allclose(ours / ours[0], theirs / theirs[0], rtol=0.15)
    assert ours[0] == pytest.approx(theirs[0], rel=0.15)


def test_settings_share_one_noisy_scan(water):
    base = Protocol(dose=0.25, fov_mm=300, kernel="D30", thickness_mm=3, z_mm=(0, 2, 6))
    thin = dataclasses.replace(base, thickness_mm=1, z_mm=(-1, 0, 1))
    thick, thin = (pair.low.hu[:, 156:356, 156:356] for pair in ctjax.twins(*water, KEY, [base, thin]))
    assert np.abs(thin.mean(0) - thick[0]).mean() < 0.02 * thick.std()
    overlapping, apart = np.corrcoef(thick.reshape(3, -1))[0, 1:]
    assert (overlapping, apart) == pytest.approx((1 / 3, 0), abs=0.04)


@pytest.mark.parametrize("kernel", ["D10", "B30", "D45"])
@pytest.mark.parametrize("tag", [None, "D20"])
def test_dose_is_read_off_the_noise_whatever_the_header_says(water, kernel, tag):
    full, low = scanned(water, kernel=kernel, dose=0.25, z_mm=(0,))
    found = ctjax.rescan(dataclasses.replace(full, header=Header(kernel=tag)), KEY, dose=0.25)
    ours, truth = (
        metrics.noise_power_spectrum((x.hu - full.hu)[:, 176:336, 176:336], 1.0) for x in (found, low)
    )
    assert ours.sd_hu == pytest.approx(truth.sd_hu, rel=0.1)
    assert ours.mean_frequency_per_mm == pytest.approx(truth.mean_frequency_per_mm, rel=0.1)


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ({"kernel": "D10"}, {"kernel": "D10"}),
        ({"kernel": "D50"}, {"kernel": "D50"}),
        ({"thickness": 1}, {"thickness_mm": 1}),
        ({"thickness": 4.5, "dose": 0.5}, {"thickness_mm": 4.5, "dose": 0.5}),
    ],
)
def test_a_rescan_has_the_noise_of_a_scan_made_that_way(water, clinical, options, changes):
    found = ctjax.rescan(clinical, KEY, **options)
    assert noise(found.hu) == pytest.approx(noise(scanned(water, **changes).low.hu), rel=0.08)
    assert abs(found.hu[:, 176:336, 176:336].mean()) < 0.5


def test_nothing_changes_that_was_not_asked_to(clinical):
    for options in ({}, {"dose": 1.0}, {"kernel": "d30"}, {"thickness": 3}):
        np.testing.assert_array_equal(ctjax.rescan(clinical, KEY, **options).hu, clinical.hu)
    np.testing.assert_allclose(ctjax.rescan(clinical, KEY, fov=300).hu, clinical.hu, atol=0.2)
    low = ctjax.rescan(clinical, KEY, dose=0.25)
    np.testing.assert_allclose(low.affine, clinical.affine, atol=1e-9)
    assert (low.thickness_mm, low.header.kernel, low.header.dose_fraction) == (3, "D30", 0.25)


def test_the_key_decides_the_noise(clinical):
    first, again, other = (ctjax.rescan(clinical, jax.random.key(seed), dose=0.5).hu for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert abs(np.corrcoef((first - clinical.hu).ravel(), (other - clinical.hu).ravel())[0, 1]) < 0.02


def test_photons_override_the_estimate(clinical):
    few, many = (ctjax.rescan(clinical, KEY, dose=0.5, photons=n).hu - clinical.hu for n in (1e7, 4e7))
    assert noise(few) / noise(many) == pytest.approx(2, rel=0.01)


def test_a_noise_free_scan_gets_a_routine_dose_and_a_warning():
    with pytest.warns(DataWarning, match="no noise to measure"):
        low = ctjax.rescan(cylinder(n_slices=1, slice_mm=3), KEY, dose=0.25)
    assert low.hu[cylinder(n_slices=1).hu == 0].std() == pytest.approx(10.8 * 3**0.5, rel=0.2)
    assert noise(ctjax.rescan(cylinder(), KEY, thickness=1.5, kernel="D50").hu) < 0.1


@pytest.mark.parametrize("seed", range(4))
def test_a_ball_stays_at_its_place_in_the_patient(seed):
    """Under tilt, flips, oblong pixels, and any new FOV, centre and thickness."""
    rng = np.random.default_rng(seed)
    tilt, flip, pixel_mm = rng.uniform(-0.4, 0.4), rng.choice([-1, 1]), (1.5, 1.5 + 0.2 * (seed % 2))
    orientation = flip * np.array([[1, 0, 0], [0, np.cos(tilt), np.sin(tilt)]])
    positions = -70 * orientation.sum(0) + np.outer(np.arange(-12, 13) * 2.0, [0, 0, 1])
    source = Volume(np.zeros((25, 96, 96)), positions, 2 * np.cos(tilt), pixel_mm, orientation)

    def places(volume):
        indices = np.stack([*np.indices(volume.hu.shape), np.ones(volume.hu.shape)], -1)
        return (indices @ volume.affine.T)[..., :3]

    centre = np.array([*rng.uniform(-12, 12, 2), 1.0])
    source = dataclasses.replace(
        source, hu=1000 * np.exp(-((places(source) - centre) ** 2).sum(-1) / 50) - 1000
    )
    options = {
        "fov": rng.uniform(80, 200),
        "thickness": rng.uniform(1, 5),
        "center": tuple(rng.uniform(-5, 5, 2)),
    }
    found = ctjax.rescan(source, KEY, photons=1e16, scanner=ctjax.FanBeam(500, 900, 64, 6, 180), **options)
    mass = found.hu + 1000
    np.testing.assert_allclose(np.tensordot(mass, places(found), 3) / mass.sum(), centre, atol=0.1)
    assert found.pixel_mm[0] * 96 == pytest.approx(options["fov"])


def test_padding_stays_air_and_grows_with_the_fov(clinical):
    outside = np.broadcast_to(np.hypot(*np.mgrid[-256:256, -256:256]) > 250, clinical.hu.shape)
    padded = dataclasses.replace(clinical, hu=np.where(outside, -1000, clinical.hu), padding=outside)
    low, wide = ctjax.rescan(padded, KEY, dose=0.25), ctjax.rescan(padded, KEY, fov=600)
    np.testing.assert_array_equal(low.padding, outside)
    assert (low.hu[outside] == -1000).all()
    assert (~wide.padding).mean() == pytest.approx((~outside).mean() / 4, rel=0.02)


def test_fewer_views_give_streaks_and_keep_the_mean(clinical):
    one = clinical.take(0)
    found = ctjax.rescan(one, KEY, every_nth_view=16)
    assert abs(found.hu[:, 176:336, 176:336].mean()) < 1
    assert noise(found.hu) > 1.5 * noise(one.hu)


def test_a_patient_wider_than_the_fan_gets_noise_everywhere():
    wide = cylinder(diameter_mm=540, hu=-450, n_slices=1, size=512, pixel_mm=1.1)
    added = (ctjax.rescan(wide, KEY, dose=0.25).hu - wide.hu)[0]
    assert added[240:270, 12:22].std() > 0.3 * added[240:270, 240:270].std()


def test_gaps_are_never_closed(clinical):
    apart = dataclasses.replace(clinical, positions_mm=clinical.positions_mm * [1, 1, 10])
    assert len(ctjax.rescan(apart, KEY, thickness=1.5).hu) == 6
    with pytest.raises(ValueError, match="cover only 3 mm"):
        ctjax.rescan(apart, KEY, thickness=5)


def test_a_measured_twin_gives_the_noise(water):
    full, low = scanned(water, dose=0.25)
    protocols = [Protocol(dose=0.25), Protocol(dose=0.5)]
    same, other = ctjax.twins(full, ctjax.estimate_acquisition(full), KEY, protocols, measured=low)
    np.testing.assert_allclose(same.low.hu, low.hu, atol=1e-3)
    assert noise(other.low.hu - full.hu) == pytest.approx(noise(full.hu), rel=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dose": 0}, "above 0 and at most 1"),
        ({"dose": 25}, "above 0 and at most 1"),
        ({"kernel": "FC99"}, "no kernel 'FC99'"),
        ({"fov": 27.5e3}, "fov must be from"),
        ({"thickness": float("nan")}, "thickness must be from"),
        ({"every_nth_view": 0}, "every_nth_view must be"),
        ({"every_nth_view": 5000}, "every_nth_view must be"),
        ({"dose": 0.5, "scanner": "philips"}, "ge or siemens"),
        ({"dose": 0.5, "photons": -1}, "photons must be"),
    ],
)
def test_refusals(clinical, options, message):
    with pytest.raises(ValueError, match=message):
        ctjax.rescan(clinical.take(0), KEY, **options)


def texture(noise_hu, body, pixel_mm):
    """Strength, mean frequency, and the streaks' strength and direction as one complex number."""
    spectrum = metrics.noise_power_spectrum(metrics.patches_in_mask(noise_hu, body, size=48), pixel_mm)
    down, across = np.mgrid[-24:24, -24:24]
    streaks = np.average(
        np.exp(2j * np.arctan2(down, across)), weights=spectrum.power * (np.hypot(down, across) > 4)
    )
    return noise_hu[body].std(), spectrum.mean_frequency_per_mm, streaks


@pytest.mark.parametrize("name", ["L143_B30_3mm", "L143_D45_3mm", "L096_D45_3mm"])
@pytest.mark.parametrize("tags", [True, False])
def test_noise_is_true_to_a_real_scanner(real_data, name, tags):
    full, quarter = ctjax.data.pair_slices(
        *(ctjax.read(real_data / "mayo/pairs" / name / d) for d in ("full", "quarter"))
    )
    full = full if tags else dataclasses.replace(full, header=Header())
    for index, hu in enumerate(full.hu):
        body = scipy.ndimage.uniform_filter(hu, 5) > -300
        ours = texture(ctjax.rescan(full.take(index), KEY, dose=0.25).hu[0] - hu, body, full.pixel_mm[0])
        real = texture(quarter.hu[index] - hu, body, full.pixel_mm[0])
        assert ours[0] == pytest.approx(real[0], rel=0.2)
        assert ours[1] == pytest.approx(real[1], rel=0.12)
        assert abs(ours[2] - real[2]) < 0.3
        assert abs(real[2]) < 0.2 or abs(np.angle(ours[2] / real[2])) / 2 < np.radians(15)
