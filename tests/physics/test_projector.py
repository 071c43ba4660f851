"""`project` and `backproject` against exact integrals, ASTRA and each other."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ctjax
from ctjax import GE_LIGHTSPEED, SIEMENS_FLASH, FanBeam, Grid
from ctjax.phantoms.ellipses import BODY, SKULL, Ellipse, ellipse_image, ellipse_sinogram
from ctjax.physics._methods import batching

METHODS = pytest.mark.parametrize("method", ["fourier", "direct"])
SMALL, SMALL_GRID = FanBeam(300.0, 520.0, 96, 3.0, 180, channel_offset=0.25), Grid((37, 52), 1.9, (7.0, -4.0))
BLOBS = (Ellipse(5, -3, 30, 22, 0.02, 0.4), Ellipse(18, 4, 7, 5, 0.015))


def error(found, exact, axis=None):
    return np.linalg.norm(found - exact, axis=axis) / np.linalg.norm(exact, axis=axis)


@METHODS
@pytest.mark.parametrize("detector", ["curved", "flat"])
def test_body_matches_exact_integrals(method, detector):
    grid, scanner = Grid((512, 512), 350 / 512), dataclasses.replace(GE_LIGHTSPEED, detector=detector)
    found = ctjax.project(ellipse_image(BODY, grid), grid, scanner, method=method)
    exact = ellipse_sinogram(BODY, scanner)
    assert error(found, exact) <= 0.002
    assert error(found, exact, axis=1).max() <= 0.004


@METHODS
def test_skull_is_as_accurate_as_astra(method):
    pytest.importorskip("astra")
    from tests.physics.peers import Astra

    grid, scanner = Grid((512, 512), 250 / 512), dataclasses.replace(GE_LIGHTSPEED, detector="flat")
    image, exact = ellipse_image(SKULL, grid), ellipse_sinogram(SKULL, scanner)
    theirs = error(Astra(grid, scanner).project(image), exact)
    assert theirs < 0.01  # or the two conventions differ, and the comparison means nothing
    assert error(ctjax.project(image, grid, scanner, method=method), exact) <= 1.2 * theirs


def test_convention_puts_a_bead_where_the_formula_says():
    grid, scanner = Grid((128, 128), 1.0), FanBeam(300.0, 520.0, 200, 1.5, 4, channel_offset=1.25)
    image = np.zeros(grid.shape)
    image[23, 93] = 1  # x = 29.5, y = 40.5
    sinogram = np.asarray(ctjax.project(image, grid, scanner))
    gamma = np.arctan([29.5 / (300 - 40.5), 40.5 / (300 + 29.5), -29.5 / (300 + 40.5), -40.5 / (300 - 29.5)])
    centroids = sinogram @ np.arange(200) / sinogram.sum(1)
    np.testing.assert_allclose(centroids, gamma * 520 / 1.5 + 99.5 - 1.25, atol=0.15)


@METHODS
@pytest.mark.parametrize("seed", range(3))
def test_any_geometry(method, seed):
    """Odd, oblong and off-centre grids, any angles, wide fans and apertures, and overhanging objects."""
    rng = np.random.default_rng(seed)
    grid = Grid(tuple(rng.integers(150, 190, 2).tolist()), 0.6, tuple(rng.uniform(-8, 8, 2)))
    views = [{"angles_rad": rng.uniform(-9, 9, 23)}, {"n_views": 37}, {"n_views": 401}][seed]
    source_mm, n_channels = [(95.0, 301), (400.0, 70), (200.0, 160)][seed]
    detector, offset = ("curved", "flat")[seed % 2], rng.uniform(-3, 3)
    scanner = FanBeam(
        source_mm,
        2 * source_mm,
        n_channels,
        1.0,
        detector=detector,
        channel_offset=offset,
        aperture=1 + seed // 2,
        **views,
    )
    found = ctjax.project(ellipse_image(BLOBS, grid), grid, scanner, method=method)
    assert error(found, ellipse_sinogram(BLOBS, scanner)) < 0.006


def test_a_small_region_far_from_the_centre_has_no_ghosts():
    grid, bead = Grid((64, 64), 0.3, (150.0, -90.0)), [Ellipse(150, -90, 8, 6, 0.02)]
    found = ctjax.project(ellipse_image(bead, grid), grid, SIEMENS_FLASH)
    exact = ellipse_sinogram(bead, SIEMENS_FLASH)
    assert error(found, exact) < 0.02
    assert np.abs(found[exact == 0]).max() < 0.1 * exact.max()


def test_error_falls_with_the_pixel_size():
    scanner, errors = FanBeam(300.0, 520.0, 128, 1.5, 180), []
    for n in (32, 64, 128):
        grid = Grid((n, n), 90 / n)
        errors.append(
            error(
                ctjax.project(ellipse_image(BLOBS, grid, samples=8), grid, scanner),
                ellipse_sinogram(BLOBS, scanner),
            )
        )
    assert errors[0] > 2 * errors[1] > 4 * errors[2]


def test_direct_method_is_local_and_never_negative():
    image = np.zeros(SMALL_GRID.shape)
    image[10:13, 20:22] = 1
    sinogram = ctjax.project(image, SMALL_GRID, SMALL, method="direct")
    assert sinogram.min() == 0
    assert (sinogram > 0).sum(1).max() <= 7


@METHODS
@pytest.mark.parametrize(
    "scanner", [SMALL, dataclasses.replace(SMALL, detector="flat").with_angles([0.3, 5, 2, 2])]
)
def test_adjoint(method, scanner):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=SMALL_GRID.shape), rng.normal(size=(scanner.n_views, scanner.n_channels))
    forward = np.asarray(ctjax.project(x, SMALL_GRID, scanner, method=method), float)
    y += 0.1 * forward / forward.std()  # or the inner product may be near zero by chance
    back = ctjax.backproject(y, SMALL_GRID, scanner, method=method)
    assert np.vdot(forward, y) == pytest.approx(np.vdot(x, back), rel=1e-4)


@pytest.mark.parametrize("function", [ctjax.project, ctjax.backproject, ctjax.fbp])
@METHODS
def test_batches_and_transformations_agree(function, method):
    shape = SMALL_GRID.shape if function is ctjax.project else (SMALL.n_views, SMALL.n_channels)
    x = jax.random.uniform(jax.random.key(0), (2, 2, *shape))
    expected = np.array([[function(one, SMALL_GRID, SMALL, method=method) for one in row] for row in x])

    def call(x, grid=SMALL_GRID, scanner=SMALL):
        return function(x, grid, scanner, method=method)

    found = [
        call(x),
        call(np.asarray(x, float)),
        jax.jit(jax.vmap(call, (0, None, None)))(x, SMALL_GRID, SMALL),
        jax.pmap(call, devices=jax.devices("cpu")[:2])(np.asarray(x)),
    ]
    for one in found:
        np.testing.assert_allclose(one, expected, atol=2e-4 * np.abs(expected).max())
    assert call(x[:0]).shape == (0, *expected.shape[1:])


def test_chunks_as_on_a_gpu(monkeypatch):
    x = jax.random.uniform(jax.random.key(0), (batching.GPU_CHUNK + 3, *SMALL_GRID.shape))
    expected = ctjax.project(x, SMALL_GRID, SMALL)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    np.testing.assert_allclose(ctjax.project(x, SMALL_GRID, SMALL), expected, atol=1e-3)


def test_vmap_over_geometry():
    image, sizes = ellipse_image(BLOBS, SMALL_GRID), jnp.array([1.5, 1.9])
    found = jax.vmap(lambda size: ctjax.project(image, Grid(SMALL_GRID.shape, size, (7.0, -4.0)), SMALL))(
        sizes
    )
    np.testing.assert_allclose(found[1], ctjax.project(image, SMALL_GRID, SMALL), atol=1e-4)
    assert found[0].sum() / found[1].sum() == pytest.approx((1.5 / 1.9) ** 2, rel=0.01)


@pytest.mark.parametrize(
    ("scanner", "uses_fft"),
    [(SMALL, True), (SMALL.with_angles(1 - SMALL.beta_rad), True), (SMALL.every_nth_view(7), False)],
)
def test_jit_picks_the_method_of_a_plain_call(scanner, uses_fft):
    graph = jax.make_jaxpr(ctjax.project)(jnp.zeros(SMALL_GRID.shape), SMALL_GRID, scanner)
    assert ("fft" in str(graph)) == uses_fft


def test_another_pixel_size_compiles_nothing():
    compiled = []
    listener = lambda event, *_, **__: compiled.append(event) if "backend_compile" in event else None  # noqa: E731
    jax.monitoring.register_event_duration_secs_listener(listener)
    image = np.ones((21, 21), np.float32)
    ctjax.fbp(ctjax.project(image, Grid((21, 21), 1), SMALL), Grid((21, 21), 1), SMALL, kernel="D30")
    first = len(compiled)
    other = Grid((21, 21), np.float32(0.8), (1, 2))
    ctjax.fbp(ctjax.project(image, other, SMALL), other, SMALL, kernel="bone")
    jax.monitoring.unregister_event_duration_listener(listener)
    assert len(compiled) == first > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: ctjax.project(np.ones((64, 64)), Grid((64, 64), 7), SMALL),
            "inside the image.*source_iso_mm",
        ),
        (lambda: ctjax.project(np.ones((52, 37)), SMALL_GRID, SMALL), r"\(rows, columns\), \(37, 52\)"),
        (lambda: ctjax.fbp(np.ones((96, 180)), SMALL_GRID, SMALL), r"\(views, channels\), \(180, 96\)"),
        (lambda: ctjax.fbp(np.ones((180, 96)), SMALL_GRID, SMALL, kernel="D99"), "no kernel 'D99'.*D10.*D50"),
        (lambda: ctjax.fbp(np.ones((180, 96)), SMALL_GRID, SMALL, kernel="hann"), "no kernel 'hann'.*BONE"),
        (lambda: ctjax.project(np.ones((37, 52)), SMALL_GRID, SMALL, method="fast"), "'fourier' or 'direct'"),
        (lambda: Grid((64, 64), -1), "pixel_mm must be a positive"),
        (lambda: Grid((60_000, 60_000), 1), "from 1 to 4096"),
        (lambda: FanBeam(520, 300, 96, 3, 180), "swapped"),
        (lambda: FanBeam(300, 520, 96, 3), "n_views, or angles_rad"),
        (lambda: FanBeam(300, 520, 96, 3, 5, angles_rad=[0, 1]), "only one of them"),
        (lambda: FanBeam(300, 520, 96, 3, angles_rad=[0, np.nan]), "finite"),
        (lambda: FanBeam(300, 520, 960, 3, 180), "180 degrees"),
        (lambda: FanBeam(300, 520, 96, 3, 180, "round"), "'curved' or 'flat'"),
    ],
)
def test_refusals_say_what_to_change(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_impossible_traced_geometry_gives_nan_not_a_wrong_answer():
    assert jnp.isnan(jax.jit(ctjax.project)(jnp.ones((37, 52)), Grid((37, 52), 20.0), SMALL)).all()


@METHODS
@pytest.mark.parametrize("source_mm", [1e7, 1e12])
def test_a_far_source_loses_no_precision(method, source_mm):
    scanner = dataclasses.replace(SMALL, source_iso_mm=source_mm, source_detector_mm=2 * source_mm)
    near = dataclasses.replace(SMALL, source_iso_mm=1e5, source_detector_mm=2e5)
    image = ellipse_image(BLOBS, SMALL_GRID)
    found, expected = (ctjax.project(image, SMALL_GRID, s, method=method) for s in (scanner, near))
    assert error(found, expected) < 0.002
    assert error(found, ellipse_sinogram(BLOBS, scanner)) < 0.03
