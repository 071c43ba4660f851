"""`project`, `backproject` and `fbp`: they check their inputs, pick a method and run it on each slice."""

import functools
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ctjax.physics._methods import direct, fourier
from ctjax.physics._methods.batching import Stage, map_slices
from ctjax.physics.geometry import FanBeam, Grid, is_traced
from ctjax.physics.kernels import Kernel, kernel_response
from ctjax.physics.numerics import materialise
from ctjax.physics.views import arc_of

Method = Literal["auto", "fourier", "direct"]


def project(mu: ArrayLike, grid: Grid, scanner: FanBeam, *, method: Method = "auto") -> jax.Array:
    """Line integrals (..., view, channel) of `mu` (..., row, column) in 1/mm, averaged over the aperture.

    >>> grid, scanner = Grid((64, 64), 1.0), FanBeam(300.0, 600.0, 101, 2.0, 180)
    >>> round(float(project(jnp.full((64, 64), 0.02), grid, scanner)[0, 50]), 2)  # 64 mm of water
    1.28
    """
    _check_geometry(grid, scanner)
    mu = _checked("mu", mu, grid.shape, "the grid's (rows, columns)")
    module = _choose(method, scanner)
    return map_slices(
        mu, _stage(_project, module, module.plan_project, grid, scanner), cpu_chunk=module.LANES
    )


def backproject(sinogram: ArrayLike, grid: Grid, scanner: FanBeam, *, method: Method = "auto") -> jax.Array:
    """The exact adjoint of `project`: (..., view, channel) to (..., row, column)."""
    _check_geometry(grid, scanner)
    sinogram, module = _checked_sinogram(sinogram, scanner), _choose(method, scanner)
    return map_slices(
        sinogram, _stage(_backproject, module, module.plan_project, grid, scanner), cpu_chunk=module.LANES
    )


def fbp(
    sinogram: ArrayLike, grid: Grid, scanner: FanBeam, *, kernel: Kernel = "ramp", method: Method = "auto"
) -> jax.Array:
    """Filtered backprojection of (..., view, channel) to (..., row, column) in 1/mm.

    `kernel` is a name, a D strength, or a function of cycles/mm that multiplies the ramp. Each pixel is
    the mean over its square. Pixels outside the circle that every view sees are 0. A short scan gets
    Parker's weights.
    """
    image_stage, lanes = _image_stage(grid, scanner, kernel, method), _choose(method, scanner).LANES
    sinogram = _checked_sinogram(sinogram, scanner)
    return map_slices(sinogram, _filter_stage(scanner, method), image_stage, cpu_chunk=lanes)


def reconstructor(
    sinogram: ArrayLike, scanner: FanBeam, *, method: Method = "auto"
) -> Callable[[Grid, Kernel], jax.Array]:
    """`fbp` as a function of (grid, kernel), with the half of its work that needs neither done once."""
    each = functools.partial(map_slices, cpu_chunk=_choose(method, scanner).LANES)
    filtered = each(_checked_sinogram(sinogram, scanner), _filter_stage(scanner, method))
    return lambda grid, kernel: each(filtered, _image_stage(grid, scanner, kernel, method))


def _filter_stage(scanner: FanBeam, method: Method) -> Stage:
    if not is_traced(scanner.channel_offset) and abs(scanner.channel_offset) >= scanner.n_channels / 2:
        raise ValueError("The detector misses the isocentre: channel_offset must be under n_channels / 2.")
    module = _choose(method, scanner)
    return module.filter_views, _plan(module.plan_filter, scanner)


def _image_stage(grid: Grid, scanner: FanBeam, kernel: Kernel, method: Method) -> Stage:
    _check_geometry(grid, scanner)
    _warn_of_missing_lines(grid, scanner)
    module = _choose(method, scanner)
    window = kernel_response(kernel, module.frequencies_per_mm(grid, scanner))
    return _stage(_to_image, module, module.plan_image, grid, scanner, window)


def _choose(method: Method, scanner: FanBeam) -> ModuleType:
    if method not in ("auto", "fourier", "direct"):
        raise ValueError(f"method must be 'auto', 'fourier' or 'direct', not {method!r}.")
    return fourier if method == "fourier" or (method == "auto" and scanner.coverage == "dense") else direct


def _check_geometry(grid: Grid, scanner: FanBeam) -> None:
    if not isinstance(grid, Grid) or not isinstance(scanner, FanBeam):
        raise TypeError("After the array come a Grid and then a FanBeam.")
    if not is_traced(grid, scanner.source_iso_mm) and grid.reach_mm >= scanner.source_iso_mm:
        raise ValueError(
            f"The source, {scanner.source_iso_mm:g} mm from the isocentre, passes inside the image, which "
            f"reaches {grid.reach_mm:.0f} mm: lower the grid's shape, pixel_mm or center_mm, "
            "or raise source_iso_mm."
        )


def _warn_of_missing_lines(grid: Grid, scanner: FanBeam) -> None:
    if scanner.coverage != "short" or is_traced(grid, scanner):
        return
    half_mm = max(
        abs(c) + n * grid.pixel_mm / 2 for c, n in zip(grid.center_mm, grid.shape[::-1], strict=True)
    )
    with jax.ensure_compile_time_eval():
        fan_rad = 2 * np.arcsin(min(half_mm, float(scanner.radius_mm)) / scanner.source_iso_mm)
    covered, needed = np.degrees([arc_of(np.asarray(scanner.angles_rad)).length_rad, np.pi + fan_rad])
    if covered < needed - 1:
        warnings.warn(
            f"The views cover {covered:.0f} degrees, and this image needs {needed:.0f}: 180 plus the fan. "
            "FBP cannot restore the lines that are missing. total_variation does better.",
            stacklevel=4,
        )


def _checked(name: str, x: Any, shape: tuple[int, int], meaning: str) -> Any:
    x = x if isinstance(x, jax.Array) else np.asarray(x)  # NumPy stacks go to the device a slice at a time
    if x.shape[-2:] != shape:
        raise ValueError(f"{name} has shape {x.shape}, but its last two axes must be {meaning}, {shape}.")
    if jnp.iscomplexobj(x):
        raise ValueError(f"{name} is complex: pass its real and imaginary parts one at a time.")
    return x


def _checked_sinogram(sinogram: Any, scanner: FanBeam) -> Any:
    return _checked(
        "sinogram", sinogram, (scanner.n_views, scanner.n_channels), "the scanner's (views, channels)"
    )


@functools.partial(jax.jit, static_argnums=0)
def _plan(build: Callable, *arguments: Any) -> Any:
    # Materialised, or XLA would build the tables of a constant geometry at compile time, slowly.
    return build(*jax.tree.map(lambda leaf: materialise(jnp.asarray(leaf, float)), arguments))


def _stage(
    operation: Callable, module: ModuleType, build: Callable, grid: Grid, scanner: FanBeam, *more: Any
) -> Stage:
    return _guarded(operation, module), (grid, scanner, _plan(build, grid, scanner, *more))


@functools.cache  # always the same function, so that jit finds its compilation
def _guarded(operation: Callable, module: ModuleType) -> Callable[[Any, jax.Array], jax.Array]:
    def one_slice(planned: tuple[Grid, FanBeam, Any], x: jax.Array) -> jax.Array:
        grid, scanner, plan = planned
        # A traced geometry cannot be refused, so an impossible one gives NaN rather than a wrong answer.
        possible = grid.reach_mm < scanner.source_iso_mm
        return operation(module, grid, scanner, plan, x) * jnp.where(possible, 1, jnp.nan)

    return one_slice


def _project(module: ModuleType, grid: Grid, scanner: FanBeam, plan: Any, image: jax.Array) -> jax.Array:
    return module.project(plan, image)


def _backproject(
    module: ModuleType, grid: Grid, scanner: FanBeam, plan: Any, sinogram: jax.Array
) -> jax.Array:
    # Only the transpose is computed: a linear map's derivative does not depend on where it is taken.
    return jax.vjp(functools.partial(module.project, plan), jnp.zeros_like(sinogram, shape=grid.shape))[1](
        sinogram
    )[0]


def _to_image(module: ModuleType, grid: Grid, scanner: FanBeam, plan: Any, filtered: jax.Array) -> jax.Array:
    seen = grid.x_mm[None] ** 2 + grid.y_mm[:, None] ** 2 <= materialise(scanner.radius_mm) ** 2
    return jnp.where(seen, module.to_image(plan, filtered), 0)
