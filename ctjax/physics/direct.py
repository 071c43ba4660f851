"""The direct method: distance-driven (De Man and Basu 2004), local and non-negative.

A channel's beam crosses each row of pixels over an interval, and takes the row's mean there. With
running sums that is two look-ups, along the row to project and along the detector to backproject,
so both directions are gathers. Beams flatter than 45 degrees cross columns instead, in a second sweep.
The slices of a batch lie side by side as lanes, so that one look-up serves them all.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ctjax.physics import ramp
from ctjax.physics.geometry import FanBeam, Grid
from ctjax.physics.linear import linear_pair
from ctjax.physics.numerics import fft_rows, materialise, running_sum, take

BLOCK = 128  # views at a time, so that memory does not grow with their number
GROUP = 8  # views or rows whose look-ups XLA fuses into one pass
BAND = 32  # rows that are backprojected together, which stay in the cache
LANES = 16  # slices that share each look-up
UPSAMPLING = 4  # FBP interpolates the filtered channels, or small pixels would show them as steps


class Plan(NamedTuple):
    grid: Grid
    scanner: FanBeam
    kernel: jax.Array | None = None


class _Beams(NamedTuple):
    """One sweep, in pixels from the image's centre. Every field has the views on its first axis."""

    source: jax.Array  # row, column
    slopes: jax.Array  # columns a row, for each edge between channels
    steep: jax.Array  # 1 for the channels of this sweep
    axes: jax.Array  # (2, 2): from (row, column) to along and across the central ray
    detector: jax.Array  # first edge and channel pitch, over the source-detector distance


def _crossing(beams: _Beams, rows: jax.Array, n_rows: int) -> tuple[jax.Array, jax.Array]:
    """(view, row, 1): the signed distance of each of `rows` from the source, and its inverse."""
    apart = (jnp.minimum(rows, n_rows - 1) - (n_rows - 1) / 2)[None, :, None] - beams.source[:, 0, None, None]
    skip = (rows >= n_rows)[None, :, None] | (
        jnp.abs(apart) < 0.25
    )  # a steep beam is outside the image there
    return materialise(apart), materialise(jnp.where(skip, 0, 1 / jnp.where(skip, 1, apart)))


def _per_slope(beams: _Beams) -> jax.Array:
    return beams.steep / jnp.where(beams.steep > 0, jnp.diff(beams.slopes), 1)


def _groups(x: jax.Array) -> jax.Array:
    return x.reshape(-1, GROUP, *x.shape[1:])


def _counted(count: int, size: int) -> jax.Array:
    return jnp.arange(count + -count % size).reshape(-1, size)


def _between_edges(sums: jax.Array, index: jax.Array, fraction: jax.Array, weight: jax.Array) -> jax.Array:
    """What running `sums` (entry, lane) gain from edge to edge, added up over the terms.

    `index` and `fraction` are (term, line, edge), and the result is (line, edge - 1, lane).
    """
    # A last axis of one would keep XLA from vectorising along the edges.
    table, lanes = (sums[:, 0], ()) if sums.shape[1] == 1 else (sums, -1)
    terms = []
    for i, f, w in zip(materialise(index), materialise(fraction), weight, strict=True):
        left, right = take(table, i), take(table, i + 1)
        terms.append((left + (right - left) * jnp.expand_dims(f, lanes)) * jnp.expand_dims(w, lanes))
    total = materialise(functools.reduce(jnp.add, terms))
    return jnp.diff(total, axis=1).reshape(len(total), -1, sums.shape[1])


def _sweep(image: jax.Array, *fields: jax.Array, power: int) -> jax.Array:
    """(row, column, lane) to (view, channel, lane): each row's mean in the beam / distance^power, summed."""
    n_rows, n_columns, lanes = image.shape
    sums = materialise(running_sum(image.swapaxes(0, 1)).swapaxes(0, 1).reshape(-1, lanes))
    empty = jnp.zeros_like(image, shape=(GROUP, _Beams(*fields).steep.shape[1], lanes))

    def views(beams: _Beams) -> jax.Array:
        def add(total: jax.Array, rows: jax.Array) -> tuple[jax.Array, None]:
            apart, inverse = (x.swapaxes(0, 1) for x in _crossing(beams, rows, n_rows))
            at = beams.source[None, :, 1:] + beams.slopes[None] * apart
            at = jnp.clip(at, -n_columns / 2, n_columns / 2)
            column = jnp.clip(jnp.floor(at + n_columns / 2), 0, n_columns - 1)
            index = column.astype(int) + (jnp.minimum(rows, n_rows - 1) * (n_columns + 1))[:, None, None]
            weight = inverse * jnp.abs(inverse) ** power
            return total + _between_edges(sums, index, at - (column - n_columns / 2), weight), None

        total = jax.lax.scan(jax.checkpoint(add), empty, _counted(n_rows, GROUP))[0]
        return total * _per_slope(beams)[..., None]

    def if_any(beams: _Beams) -> jax.Array:
        return jax.lax.cond(beams.steep.any(), views, lambda _: empty, beams)

    return jax.lax.map(jax.checkpoint(if_any), _Beams(*map(_groups, fields))).reshape(-1, *empty.shape[1:])


def _sweep_back(
    sinogram: jax.Array, *fields: jax.Array, power: int, shape: tuple[int, ...], curved: bool
) -> jax.Array:
    """The transpose of `_sweep`."""
    (n_rows, n_columns), (n_views, n_beams, lanes), every = shape, sinogram.shape, _Beams(*fields)
    edges = (jnp.arange(n_columns + 1) - n_columns / 2)[None, None]
    sums = running_sum((sinogram * every.steep[..., None]).swapaxes(0, 1)).swapaxes(0, 1)
    sums, per_slope = materialise(sums.reshape(-1, lanes)), _per_slope(every)
    slopes, per_slopes = every.slopes.ravel(), materialise(jnp.pad(per_slope, ((0, 0), (0, 1))).ravel())
    each = (every, jnp.arange(n_views) * (n_beams + 1), per_slope.sum(1), every.steep.any(1))

    def views(rows: jax.Array, beams: _Beams, first: jax.Array, direction: jax.Array) -> jax.Array:
        apart, inverse = _crossing(beams, rows, n_rows)
        right = edges - beams.source[:, 1, None, None]
        along, across = (
            a[0] * apart + a[1] * right for a in jnp.moveaxis(beams.axes, 0, -1)[..., None, None]
        )
        u = _arctan(across, along) if curved else across / along
        start, pitch = beams.detector.T[..., None, None]
        index = materialise(jnp.clip((u - start) / pitch, 0, n_beams - 1).astype(int) + first[:, None, None])
        fraction = jnp.clip((right - take(slopes, index) * apart) * inverse * take(per_slopes, index), 0, 1)
        weight = jnp.sign(inverse * direction[:, None, None]) * jnp.abs(inverse) ** power
        return _between_edges(sums, index, fraction, weight)

    def band(rows: jax.Array) -> jax.Array:
        def add(total: jax.Array, group: tuple) -> tuple[jax.Array, None]:
            return jax.lax.cond(
                group[3].any(), lambda t: t + views(rows, *group[:3]), lambda t: t, total
            ), None

        empty = jnp.zeros_like(sinogram, shape=(BAND, n_columns, lanes))
        return jax.lax.scan(jax.checkpoint(add), empty, jax.tree.map(_groups, each))[0]

    return jax.lax.map(jax.checkpoint(band), _counted(n_rows, BAND)).reshape(-1, n_columns, lanes)[:n_rows]


_TANGENTS = np.cos(np.linspace(0, np.pi / 2, 64)[:-1])
_ARCTAN = np.polyfit(_TANGENTS**2, np.arctan(_TANGENTS) / _TANGENTS, 8).tolist()


def _arctan(y: jax.Array, x: jax.Array) -> jax.Array:
    """For x > 0, by a polynomial in the half angle's tangent, which vectorises."""
    tangent = y / (x + jnp.sqrt(x * x + y * y))
    return 2 * tangent * functools.reduce(lambda total, c: total * tangent**2 + c, _ARCTAN[1:], _ARCTAN[0])


def _line_integrals(
    plan: Plan, beta: jax.Array, image: jax.Array, edges: np.ndarray, power: int
) -> jax.Array:
    """Means over the beams between `edges` (in channels) of the integral of image / distance^power."""
    grid, scanner = plan.grid, plan.scanner
    cos, sin = jnp.cos(beta), jnp.sin(beta)
    x, y = -scanner.source_iso_mm * sin - grid.center_mm[0], scanner.source_iso_mm * cos - grid.center_mm[1]
    source = jnp.stack([-y, x], -1) / grid.pixel_mm
    axes = jnp.stack([jnp.stack([cos, sin], -1), jnp.stack([-sin, cos], -1)], 1)
    pitch = scanner.channel_mm / scanner.source_detector_mm
    first = edges[0] - (scanner.n_channels - 1) / 2 + scanner.channel_offset
    detector = jnp.broadcast_to(jnp.stack([first, edges[1] - edges[0]]) * pitch, source.shape)
    gamma = scanner.gamma_rad(edges)
    cos_gamma, sin_gamma = materialise(jnp.cos(gamma))[None], materialise(jnp.sin(gamma))[None]
    cos, sin = materialise(cos)[:, None], materialise(sin)[:, None]
    down, right = cos * cos_gamma - sin * sin_gamma, sin * cos_gamma + cos * sin_gamma
    steep = materialise(
        (jnp.abs(down[:, 1:] + down[:, :-1]) >= jnp.abs(right[:, 1:] + right[:, :-1])).astype(x.dtype)
    )

    def sweep(image: jax.Array, order: int, mine: jax.Array) -> jax.Array:
        forward, sideways = (down, right)[::order]
        slopes = materialise(sideways / jnp.where(jnp.abs(forward) < 0.1, 0.1, forward))
        beams = _Beams(source[:, ::order], slopes, mine, axes[..., ::order], detector)
        back = functools.partial(
            _sweep_back, power=power, shape=image.shape, curved=scanner.detector == "curved"
        )
        step_mm = grid.pixel_mm * jnp.sqrt(1 + ((slopes[:, 1:] + slopes[:, :-1]) / 2) ** 2)
        sums = linear_pair(functools.partial(_sweep, power=power), back, image[..., None], *beams, lanes=True)
        return sums[..., 0] * step_mm ** (1 - power)

    return sweep(image, 1, steep) + sweep(image.T, -1, 1 - steep)


def plan_project(grid: Grid, scanner: FanBeam) -> Plan:
    return Plan(grid, scanner)


def _blocks(views: jax.Array) -> jax.Array:
    """(view, ...) to (block, view, ...), with zeros at the end."""
    count = -(-len(views) // BLOCK)
    padded = jnp.pad(views, [(0, -len(views) % (count * GROUP)), *[(0, 0)] * (views.ndim - 1)])
    return padded.reshape(count, -1, *views.shape[1:])


def project(plan: Plan, image: jax.Array) -> jax.Array:
    edges = np.arange(-1.5, plan.scanner.n_channels + 1)
    block = jax.checkpoint(lambda beta: _line_integrals(plan, beta, image, edges, 0))
    beams = jax.lax.map(block, _blocks(plan.scanner.beta_rad)).reshape(-1, len(edges) - 1)[
        : plan.scanner.n_views
    ]
    aperture = plan.scanner.aperture
    return (beams[:, 1:-1] + (beams[:, :-2] + beams[:, 2:]) * (aperture - 1) / 2) / aperture


def _cycles_per_ray(scanner: FanBeam) -> np.ndarray:
    return np.fft.rfftfreq(UPSAMPLING * ramp.padded_length(scanner.n_channels), 1 / UPSAMPLING)


def frequencies_per_mm(grid: Grid, scanner: FanBeam) -> np.ndarray:
    """Where `plan_image` wants its kernel."""
    return _cycles_per_ray(scanner) / scanner.ray_mm


def plan_filter(scanner: FanBeam) -> FanBeam:
    return scanner


def filter_views(scanner: FanBeam, sinogram: jax.Array) -> jax.Array:
    """The first half of FBP: the weights and the ramp. The views stay padded, for the kernel."""
    weights = ramp.ray_weights_rad(scanner) * materialise(jnp.cos(scanner.gamma_rad()))[None]
    return fft_rows(jnp.fft.irfft, ramp.fan_spectrum(scanner, sinogram * weights))


def plan_image(grid: Grid, scanner: FanBeam, kernel: jax.Array) -> Plan:
    cycles = _cycles_per_ray(scanner)
    return Plan(grid, scanner, kernel * ramp.passband(cycles) / np.sinc(cycles / UPSAMPLING))


def to_image(plan: Plan, filtered: jax.Array) -> jax.Array:
    """The kernel, then backprojection by 1 / distance^2, of which a beam's spreading gives one power."""
    scanner, kernel, length = plan.scanner, jnp.asarray(plan.kernel), filtered.shape[1]
    edges = (np.arange(UPSAMPLING * scanner.n_channels + 1) - 0.5) / UPSAMPLING

    @jax.checkpoint
    def add(image: jax.Array, block: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        beta, views = block
        # The longer inverse FFT is smaller by UPSAMPLING, which the greater number of beams makes up.
        beams = fft_rows(
            jnp.fft.irfft, fft_rows(jnp.fft.fft, views) * kernel[None, :length], UPSAMPLING * length
        )[:, : len(edges) - 1]
        (part,) = jax.linear_transpose(lambda x: _line_integrals(plan, beta, x, edges, 1), image)(beams)
        return image + part, None

    empty = jnp.zeros_like(filtered, shape=plan.grid.shape)
    image = jax.lax.scan(add, empty, (_blocks(scanner.beta_rad), _blocks(filtered)))[0]
    return image * scanner.ray_mm / plan.grid.pixel_mm**2 / 2
