"""`project`, `backproject` and `fbp`: they check their inputs, pick a method and run it on each slice."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ctjax.physics import checks
from ctjax.physics._methods import direct, fourier
from ctjax.physics._methods.batching import Stage, map_slices
from ctjax.physics._methods.redundancy import ray_weights_rad
from ctjax.physics.geometry import FanBeam, Grid
from ctjax.physics.kernels import Kernel, kernel_response
from ctjax.physics.numerics import materialise, place

Method = Literal["auto", "fourier", "direct"]


def project(mu: ArrayLike, grid: Grid, scanner: FanBeam, *, method: Method = "auto") -> jax.Array:
    """Line integrals (..., view, channel) of `mu` (..., row, column) in 1/mm, averaged over the aperture.

    >>> grid, scanner = Grid((64, 64), 1.0), FanBeam(300.0, 600.0, 101, 2.0, 180)
    >>> round(float(project(jnp.full((64, 64), 0.02), grid, scanner)[0, 50]), 2)  # 64 mm of water
    1.28
    """
    checks.check_geometry(grid, scanner)
    mu, module = _checked("mu", mu, grid.shape, "the grid's (rows, columns)"), _choose(method, scanner)
    return map_slices(mu, _stage(module.project, module.plan_project, grid, scanner), cpu_chunk=module.LANES)


def backproject(sinogram: ArrayLike, grid: Grid, scanner: FanBeam, *, method: Method = "auto") -> jax.Array:
    """The exact adjoint of `project`: (..., view, channel) to (..., row, column)."""
    checks.check_geometry(grid, scanner)
    sinogram, module = checked_sinogram(sinogram, scanner), _choose(method, scanner)
    stage = _stage(module.backproject, module.plan_backproject, grid, scanner)
    return map_slices(sinogram, stage, cpu_chunk=module.LANES)


def fbp(
    sinogram: ArrayLike, grid: Grid, scanner: FanBeam, *, kernel: Kernel = "ramp", method: Method = "auto"
) -> jax.Array:
    """Filtered backprojection of (..., view, channel) to (..., row, column) in 1/mm.

    `kernel` is a name, a D strength, or a function of cycles/mm that multiplies the ramp. Each pixel is
    the mean over its square. Pixels outside the field of view are 0. Where a short scan or an offset
    detector measures a line only once, that ray counts double.
    """
    image_stage, lanes = _image_stage(grid, scanner, kernel, method), _choose(method, scanner).LANES
    sinogram = checked_sinogram(sinogram, scanner)
    return map_slices(sinogram, _filter_stage(sinogram, scanner, method), image_stage, cpu_chunk=lanes)


def reconstructor(
    sinogram: ArrayLike, scanner: FanBeam, *, method: Method = "auto"
) -> Callable[[Grid, Kernel], jax.Array]:
    """`fbp` as a function of (grid, kernel), with the half of its work that needs neither done once."""
    each = functools.partial(map_slices, cpu_chunk=_choose(method, scanner).LANES)
    sinogram = checked_sinogram(sinogram, scanner)
    filtered = each(sinogram, _filter_stage(sinogram, scanner, method))
    return lambda grid, kernel: each(filtered, _image_stage(grid, scanner, kernel, method))


def _filter_stage(sinogram: Any, scanner: FanBeam, method: Method) -> Stage:
    checks.check_overlap(scanner)
    checks.check_line_integrals(sinogram, scanner, filtering=True)
    build, run = _filter(_choose(method, scanner))
    return run, _plan(build, scanner)


def _image_stage(grid: Grid, scanner: FanBeam, kernel: Kernel, method: Method) -> Stage:
    checks.check_geometry(grid, scanner)
    checks.warn_of_missing_lines(grid, scanner)
    module, scanner = _choose(method, scanner), scanner.widened
    window = kernel_response(kernel, module.frequencies_per_mm(grid, scanner))
    return _stage(module.to_image, module.plan_image, grid, scanner, window, masked=True)


def _choose(method: Method, scanner: FanBeam) -> ModuleType:
    if method not in ("auto", "fourier", "direct"):
        raise ValueError(f"method must be 'auto', 'fourier' or 'direct', not {method!r}.")
    return fourier if method == "fourier" or (method == "auto" and scanner.coverage == "dense") else direct


def _checked(name: str, x: Any, shape: tuple[int, int], meaning: str) -> Any:
    x = x if isinstance(x, jax.Array) else np.asarray(x)  # NumPy stacks go to the device a slice at a time
    if x.shape[-2:] != shape:
        raise ValueError(f"{name} has shape {x.shape}, but its last two axes must be {meaning}, {shape}.")
    if jnp.iscomplexobj(x):
        raise ValueError(f"{name} is complex: pass its real and imaginary parts one at a time.")
    return x


def checked_sinogram(sinogram: Any, scanner: FanBeam) -> Any:
    return _checked(
        "sinogram", sinogram, (scanner.n_views, scanner.n_channels), "the scanner's (views, channels)"
    )


@functools.partial(jax.jit, static_argnums=0)
def _plan(build: Callable, *arguments: Any) -> Any:
    # Materialised, or XLA would build the tables of a constant geometry at compile time, slowly.
    return build(*jax.tree.map(lambda leaf: materialise(jnp.asarray(leaf, float)), arguments))


def _stage(
    run: Callable, build: Callable, grid: Grid, scanner: FanBeam, *more: Any, masked: bool = False
) -> Stage:
    return _guarded(run, masked), (grid, scanner, _plan(build, grid, scanner, *more))


@functools.cache  # always the same functions, so that jit finds their compilations
def _guarded(run: Callable, masked: bool) -> Callable[[Any, jax.Array], jax.Array]:
    def one_slice(planned: tuple[Grid, FanBeam, Any], x: jax.Array) -> jax.Array:
        grid, scanner, plan = planned
        result = run(plan, x)
        if masked:
            seen = grid.x_mm[None] ** 2 + grid.y_mm[:, None] ** 2 <= materialise(scanner.radius_mm**2)
            result = jnp.where(seen, result, 0)
        # A traced geometry cannot be refused, so an impossible one gives NaN rather than a wrong answer.
        return result * jnp.where(grid.reach_mm < scanner.source_iso_mm, 1, jnp.nan)

    return one_slice


@functools.cache
def _filter(module: ModuleType) -> tuple[Callable, Callable]:
    def build(scanner: FanBeam) -> tuple:
        return scanner, ray_weights_rad(scanner), module.plan_filter(scanner.widened)

    def one_slice(planned: tuple, sinogram: jax.Array) -> jax.Array:
        scanner, weights, plan = planned
        wide = place(sinogram * weights, max(scanner.lacking, 0), scanner.n_channels + abs(scanner.lacking))
        return module.filter_views(plan, wide)

    return build, one_slice
