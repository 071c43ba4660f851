import multiprocessing
import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest

import ctjax
from ctjax import Augment, Volume
from tests.simulation.test_simulator import scanned, streaks
from tests.simulation.truth import blurred

ALL = Augment(
    dose=(0.1, 1.0), kernel=("B20f", "B70f"), thickness_mm=(3.0, 6.0), fov_mm=(200, 400), unchanged=0.2
)
PATCH = {"start": (1, 100, 170), "shape": (2, 48, 64)}
WHERE = np.s_[1:3, 100:148, 170:234]


@pytest.fixture(scope="module")
def scan():
    return scanned()


@pytest.fixture(scope="module")
def source(scan):
    return ALL.prepare(scan)


def rng(seed=0):
    return np.random.default_rng(seed)


def added(draw, count=12):
    """What differs between draws."""
    return np.concatenate([draw(2 * i) - draw(2 * i + 1) for i in range(count)]) / 2**0.5


@pytest.mark.parametrize("make_key", [rng, jax.random.key])
def test_a_patch_has_the_noise_of_the_whole_scan(scan, source, make_key):
    augment, acquisition = (
        Augment(dose=0.25, kernel="B50f", thickness_mm=4.5),
        ctjax.estimate_acquisition(scan),
    )
    protocol = ctjax.Protocol(dose=0.25, kernel="B50f", thickness_mm=4.5, z_mm=scan.z_mm[1:3])
    ours = added(lambda i: np.asarray(augment(make_key(i), source, **PATCH)))
    whole = added(
        lambda i: ctjax.twins(scan, acquisition, jax.random.key(i), [protocol])[0].low.hu[:, *WHERE[1:]]
    )
    for scale in (0, 1, 2):
        assert blurred(ours, scale).std() == pytest.approx(blurred(whole, scale).std(), rel=0.1)
    assert abs(streaks(ours) - streaks(whole)) < 0.1 * abs(streaks(whole)) + 0.02
    assert ours[:, 0].std() == pytest.approx(whole[:, 0].std(), rel=0.1)  # at the patch's edge
    assert np.corrcoef(ours[::2].ravel(), ours[1::2].ravel())[0, 1] == pytest.approx(1 / 3, abs=0.06)


@pytest.mark.parametrize("seed", range(3))
def test_a_patch_is_cut_from_the_whole_scan_with_no_seam(source, seed):
    augment, shape = Augment(kernel="B10f", thickness_mm=6, fov_mm=400), (2, 40, 33)
    quiet = source._replace(source=source.source._replace(wanted=np.float32(0)))  # no noise is topped up
    start = rng(seed).integers(np.subtract(source.shape, shape) + 1) * (seed > 0)
    whole = augment(rng(), quiet)[*(slice(i, i + n) for i, n in zip(start, shape, strict=True))]
    np.testing.assert_allclose(augment(rng(), quiet, start=start, shape=shape), whole, atol=1.5)


def test_under_jit_vmap_and_pmap_with_traced_starts(source):
    def batch(keys, source, starts):
        return jax.vmap(lambda key, start: ALL.draw(key, source, start=start, shape=(2, 32, 32), twin=True))(
            keys, starts
        )

    starts = np.tile([(0, 112, 112), (1, 0, 0)], (2, 8, 1))
    drawn = jax.pmap(batch, in_axes=(0, None, 0))(
        jax.random.split(jax.random.key(0), (2, 16)), source, starts
    )
    drawn = jax.tree.map(lambda x: np.asarray(x).reshape(32, *x.shape[2:]), drawn)
    np.testing.assert_allclose(drawn.hu.mean((1, 2, 3)), np.tile([0, -1000], 16), atol=5)
    assert len(set(drawn.dose.tolist())) == 32
    assert 0.1 <= drawn.dose.min() < drawn.dose.max() <= 1
    assert 0 < drawn.changed.sum() < 32
    np.testing.assert_array_equal((drawn.hu != drawn.full).any((1, 2, 3)), drawn.changed)


def test_choices_and_leaving_the_scan_alone(scan, source):
    augment = Augment(dose=[0.25, 1.0], kernel=["B30f", "LUNG"], unchanged=0.3)
    draws = [augment.draw(rng(seed), source, **PATCH) for seed in range(60)]
    assert {(float(x.dose), augment.kernels[int(x.kernel)]) for x in draws} == {
        (dose, kernel) for dose in (0.25, 1) for kernel in ("B30f", "LUNG")
    }
    alone = [x.hu for x in draws if not x.changed]
    assert len(alone) == pytest.approx(18, abs=8)
    np.testing.assert_array_equal(alone[0], scan.hu[WHERE])
    np.testing.assert_allclose(Augment()(rng(), source), scan.hu, atol=1e-3)


def test_the_twin_has_the_full_dose_and_draws_are_independent(scan, source):
    generator, augment = rng(), Augment(dose=0.25)
    first, second = (augment.draw(generator, source, twin=True) for _ in range(2))
    np.testing.assert_allclose(first.full, scan.hu, atol=1e-3)
    assert abs(np.corrcoef((first.hu - scan.hu).ravel(), (second.hu - scan.hu).ravel())[0, 1]) < 0.02
    assert first.hu.dtype == np.float32


def test_prepare_is_cached_on_disk(scan, source, tmp_path):
    ALL.prepare(scan, cache=tmp_path)
    (entry,) = [path for path in tmp_path.rglob("*") if path.is_file()]
    written = entry.stat().st_mtime_ns
    np.testing.assert_array_equal(ALL(rng(1), ALL.prepare(scan, cache=tmp_path)), ALL(rng(1), source))
    assert entry.stat().st_mtime_ns == written


def test_a_new_process_never_imports_jax(source):
    code = (
        "import pickle, sys, numpy as np; augment, source = pickle.load(sys.stdin.buffer); import ctjax;"
        "hu = augment(np.random.default_rng(1), source);"
        "augment.prepare(ctjax.Volume.from_array(hu, (3, 1, 1)));"
        "print(hu.std(), 'jax' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps((ALL, source)), capture_output=True, check=True
    )
    spread, imported = done.stdout.split()
    assert (float(spread), imported) == (pytest.approx(ALL(rng(1), source).std()), b"False")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_of_a_process_that_used_jax_does_not_hang(source):
    child = multiprocessing.get_context("fork").Process(target=ALL, args=(rng(1), source), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: Augment(dose=(0, 1)), "above 0"),
        (lambda _: Augment(dose=(0.1, 0.5, 1)), "a range"),
        (lambda _: Augment(kernel=("B20f", "sharp")), "no kernel"),
        (lambda _: Augment(unchanged=2), "probability"),
        (lambda source: ALL(rng(), source, start=(3, 0, 0), shape=(2, 8, 8)), "does not fit"),
        (lambda source: ALL(0, source), "key must be"),
        (lambda _: ALL.prepare(Volume.from_array(rng().random((2, 64, 64)), (1, 1, 1))), "not CT in HU"),
    ],
)
def test_refusals(source, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(source)


def test_the_transform_takes_x_y_z_and_leaves_other_keys(scan):
    data = {"image": scan.hu.T[None], "label": "kept"}
    result = ctjax.AugmentTransform(Augment(thickness_mm=9), spacing_mm=(1, 1, 3))(data)
    assert result["label"] == "kept"
    assert data["image"] is not result["image"]
    np.testing.assert_allclose(result["image"][0, ..., 1].T, scan.hu[:3].mean(0), atol=0.5)


@pytest.mark.slow
def test_torchios_pipeline_in_loader_workers(scan):
    torch, tio = pytest.importorskip("torch"), pytest.importorskip("torchio")
    image = tio.ScalarImage(tensor=torch.tensor(scan.hu.T[None]), affine=np.diag([1, 1, 3, 1]))
    pipeline = tio.Compose([ctjax.AugmentTransform(Augment(dose=0.25)), tio.Clamp(-2000, 2000)])
    subjects = tio.SubjectsDataset([tio.Subject(image=image)] * 2, transform=pipeline)
    loader = tio.SubjectsLoader(subjects, num_workers=2, multiprocessing_context="fork")
    first, second = (batch["image"]["data"][0, 0].numpy().T - scan.hu for batch in loader)
    expected = ctjax.rescan(scan, jax.random.key(0), dose=0.25).hu - scan.hu
    assert first[WHERE].std() == pytest.approx(expected[WHERE].std(), rel=0.1)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.02
