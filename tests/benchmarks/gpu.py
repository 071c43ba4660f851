"""Everything that needs a GPU, in one run: python -m tests.benchmarks.gpu

`--rehearse` runs the same code at a tiny size, on any machine. Each part has a process of its own, so that
one failure costs only that part, and JAX and PyTorch do not fight over memory.
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile

from tests.benchmarks.timing import process, seconds

PARTS = ("accuracy", "projector", "simulator", "networks", "denoiser", "steps", "studies", "tests")
TIMES_DIFFCT, SLICE_MS = 2, 0.12  # the targets; the second is for batches on an H100


def accuracy(small):
    """Exact integrals and HU under the device's default matmul precision. Returns whether they hold."""
    import numpy as np

    import ctjax
    from ctjax.phantoms.ellipses import BODY, Ellipse, ellipse_image, ellipse_sinogram
    from tests.benchmarks.projector import geometry

    grid, scanner = geometry(*((256, 246, 444) if small else ()))
    exact, disc = (
        ellipse_sinogram(BODY, scanner),
        ellipse_sinogram([Ellipse(0, 0, 150, 150, 0.0192)], scanner),
    )
    radius, passed = np.hypot(np.asarray(grid.x_mm), np.asarray(grid.y_mm)[:, None]), True
    for method in ("fourier", "direct"):
        found = ctjax.project(ellipse_image(BODY, grid), grid, scanner, method=method)
        error = np.linalg.norm(found - exact) / np.linalg.norm(exact)
        hu = ctjax.mu_to_hu(np.asarray(ctjax.fbp(disc, grid, scanner, kernel="D30", method=method)))
        water, air = hu[radius < 135], hu[(radius > 165) & (radius < 215)]
        print(f"{method}: error {error:.3%}, water {water.mean():.2f} HU, air {air.mean():.2f}")
        passed &= (
            error <= (0.004 if small else 0.002) and abs(water.mean()) <= 1 and abs(air.mean() + 1000) <= 2
        )
    return passed


def diffct_ms(image, exact, grid, scanner, repeats):
    """Its times a slice to project and backproject: by its CUDA kernels, or without a GPU by PyTorch."""
    import diffct
    import numpy as np
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    source, centre, along = diffct.circular_trajectory_2d_fan(
        scanner.n_views, scanner.source_iso_mm, scanner.source_detector_mm, device=device
    )
    rays = source, centre + scanner.channel_offset * scanner.channel_mm * along, along
    spacings = {"detector_spacing": scanner.channel_mm, "voxel_spacing": grid.pixel_mm}
    peer = diffct.Projector(rays, grid.shape, scanner.n_channels, beam="fan", **spacings)
    x, y = (torch.tensor(array.copy(), device=device) for array in (image[::-1], exact))  # its rows run up

    def many(function, argument):  # queues several before it waits
        return [function(argument) for _ in range(repeats)][-1].sum().item()

    error = np.linalg.norm(peer.project(x).cpu().numpy() - exact) / np.linalg.norm(exact)
    print(f"diffct, by {peer.backend}: error {error:.3%}")
    if error > 0.05:
        sys.exit("diffct is set up for another geometry, so its times would mean nothing.")
    calls = (lambda: many(peer.project, x)), (lambda: many(peer.backproject, y))
    return 1e3 * np.array(seconds(*calls, rounds=5, warm=True)) / repeats


def projector(small):
    import jax.numpy as jnp

    from ctjax.phantoms.ellipses import BODY, ellipse_image, ellipse_sinogram
    from tests.benchmarks.projector import FUNCTIONS, geometry

    grid, scanner = geometry(*((64, 180, 96) if small else ()))
    image, exact = ellipse_image(BODY, grid), ellipse_sinogram(BODY, scanner)
    peer = diffct_ms(image, exact, grid, scanner, 1 if small else 32)
    for function, x, which in zip(FUNCTIONS, (image, exact, exact), (0, 1, 1), strict=True):
        for batch in (1, 4 if small else 128):
            stack = jnp.tile(x, (batch, 1, 1))
            ms = 1e3 * seconds(lambda f=function, x=stack: f(x, grid, scanner), rounds=5, warm=True) / batch
            beside = f", {peer[which] / ms:.1f}x diffct's {peer[which]:.3f} ms"
            print(f"{function.__name__}, batch of {batch}: {ms:.3f} ms a slice{beside}")
    print(f"targets at full size: {TIMES_DIFFCT}x diffct, and under {SLICE_MS} ms in batches on an H100")
    for n_views in (62,) if small else (62, 984):
        few = geometry(grid.shape[0], n_views, scanner.n_channels)[1]
        for function, x in zip(FUNCTIONS, (image, *[ellipse_sinogram(BODY, few)] * 2), strict=True):
            call = functools.partial(function, jnp.asarray(x), grid, few, method="direct")
            ms = 1e3 * seconds(call, rounds=5, warm=True)
            print(f"{function.__name__}, direct, {n_views} views: {ms:.3f} ms")
    return True


def simulator(small):
    """`rescan`, `sweep` and `Augment` as users call them, on a synthetic scan."""
    import jax

    import ctjax

    (count, size), key = (4, 96) if small else (64, 512), jax.random.key(0)
    truth = ctjax.phantoms.abdomen(0, n_slices=count, size=size, pixel_mm=380 / size).volume
    scan = ctjax.twins(truth, ctjax.phantom_acquisition(truth), key, [ctjax.Protocol(kernel="D30")])[0].full
    source, doses = {"photons": 2e5, "source_kernel": "D30"}, (0.5, 0.25)
    calls = {
        "rescan, dose": lambda: ctjax.rescan(scan, key, dose=0.25, **source).hu,
        "rescan, kernel": lambda: ctjax.rescan(scan, key, kernel="B70f", **source).hu,
        "rescan, views": lambda: ctjax.rescan(scan, key, every_nth_view=8, **source).hu,
        "sweep, the baseline and two doses": lambda: ctjax.sweep(
            lambda volume: float(volume.hu.std()), [scan], key, vary={"dose": doses}, **source
        ),
    }
    for name, call in calls.items():
        first_s = seconds(call)
        print(f"{name}: first call {first_s:.1f} s, then {1e3 * seconds(call) / len(scan.hu):.2f} ms a slice")
    augment = ctjax.Augment(dose=(0.1, 1.0), kernel=("B20f", "B70f"))
    prepared, shape = (
        jax.device_put(augment.prepare(scan, **source)),
        (2, 32, 32) if small else (32, 128, 128),
    )
    patches = jax.jit(jax.vmap(lambda key, x: augment(key, x, start=(0, 0, 0), shape=shape), (0, None)))
    batch_s = seconds(functools.partial(patches, jax.random.split(key, 4), prepared), rounds=5, warm=True)
    print(f"Augment, on the device: {1e3 * batch_s / 4:.2f} ms a patch of {shape}")
    return True


def networks(small):
    from tests.benchmarks import networks

    return bool(networks.main(["--small", "--rounds", "1", "--dtypes", "float32"] if small else []))


def denoiser(small):
    from tests.benchmarks import denoiser

    denoiser.main(small)
    return True


def studies(small):
    """Each study from end to end. A rehearsal only prepares one shard of each."""
    for preset in ("denoise:quick", "triage:quick", "robust:quick"):
        with tempfile.TemporaryDirectory() as workdir:
            words = [
                "run",
                preset,
                "--workdir",
                workdir,
                *["--stage", "prepare", "--shard", "0/1000"] * small,
            ]
            print(f"{preset}: {process([sys.executable, '-m', 'ctjax', *words])[0]:.0f} s")
    return True


def steps(small):
    """The step rates of the `paper` presets, without their data."""
    import jax
    import numpy as np

    from ctjax import training
    from ctjax.models import ResidualDenoiser
    from ctjax.studies import load_config
    from ctjax.studies.denoising import learning
    from ctjax.studies.triage.learning import training_step

    preset = "quick" if small else "paper"
    config = load_config(f"denoise:{preset}")
    options, network = config.train, ResidualDenoiser(**config.model)
    x = (
        np.random.default_rng(0)
        .normal(0, 100, (options.batch_size, *[options.patch_size] * 2, 3))
        .astype("f")
    )
    devices, optimizer = training.devices_for(options.batch_size), learning.optimizer(options)
    step = training.make_step(network, learning.squared_error, optimizer, devices)
    first = training.init_state(network, optimizer, jax.random.key(0), x)
    state, key = training.replicate((first, jax.random.key(1)), devices)

    def denoise_step():
        nonlocal state
        state, loss = step(state, key, training.shard((x, x[..., 1:2]), devices))
        return loss

    for study, function in (
        ("denoise", denoise_step),
        ("triage", training_step(load_config(f"triage:{preset}"))),
    ):
        step_s = seconds(function, rounds=2 if small else 10, warm=True)
        print(f"{study}:{preset}: {1 / step_s:.2f} steps a second")
    return True


def tests(small):
    import pytest

    return pytest.main(["-q", *(["tests/physics/test_dose.py"] if small else [])]) == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--part", choices=PARTS, help="run only this one")
    arguments = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if arguments.part:
        if arguments.part != "tests":  # their conftest must set JAX up first
            import jax

            print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
            if jax.default_backend() == "cpu" and not arguments.rehearse:
                sys.exit('JAX sees no GPU: install ".[cuda]", or use --rehearse.')
        sys.exit(not globals()[arguments.part](arguments.rehearse))
    failed = []
    for part in PARTS:
        print(f"== {part}", flush=True)
        try:
            print(
                f"({process([sys.executable, '-m', __spec__.name, *sys.argv[1:], '--part', part])[0]:.0f} s)"
            )
        except subprocess.CalledProcessError:
            failed.append(part)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
