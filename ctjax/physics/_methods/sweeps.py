"""The two kernels of the direct method, for beams that cross the image's rows.

A channel's beam crosses each row of pixels over an interval, and takes the row's mean there. With
running sums that is two look-ups, along the row to project and along the detector to backproject,
so both directions are gathers. The slices of a batch lie side by side as lanes, and share each look-up.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ctjax.physics.numerics import materialise, running_sum, take

GROUP = 8  # views or rows whose look-ups XLA fuses into one pass; the views are a multiple of it
BAND = 32  # rows that are backprojected together, which stay in the cache


class Beams(NamedTuple):
    """One sweep, in pixels from the image's centre. Every field has the views on its first axis."""

    source: jax.Array  # row, column
    slopes: jax.Array  # columns a row, for each edge between channels
    steep: jax.Array  # 1 for the channels of this sweep
    axes: jax.Array  # (2, 2): from (row, column) to along and across the central ray
    detector: jax.Array  # first edge and channel pitch, over the source-detector distance


def _crossing(beams: Beams, rows: jax.Array, n_rows: int) -> tuple[jax.Array, jax.Array]:
    """(view, row, 1): the signed distance of each of `rows` from the source, and its inverse."""
    apart = (jnp.minimum(rows, n_rows - 1) - (n_rows - 1) / 2)[None, :, None] - beams.source[:, 0, None, None]
    skip = (rows >= n_rows)[None, :, None] | (
        jnp.abs(apart) < 0.25
    )  # a steep beam is outside the image there
    return materialise(apart), materialise(jnp.where(skip, 0, 1 / jnp.where(skip, 1, apart)))


def _per_slope(beams: Beams) -> jax.Array:
    return beams.steep / jnp.where(beams.steep > 0, jnp.diff(beams.slopes), 1)


def _groups(x: jax.Array, size: int = GROUP) -> jax.Array:
    return x.reshape(-1, size, *x.shape[1:])


def _counted(count: int, size: int) -> jax.Array:
    return jnp.arange(count + -count % size).reshape(-1, size)


def _between_edges(sums: jax.Array, index: jax.Array, fraction: jax.Array, weight: jax.Array) -> jax.Array:
    """What running `sums` (entry, lane) gain from edge to edge, added up over the terms.

    `index` and `fraction` are (term, line, edge), and the result is (line, edge - 1, lane).
    """
    # A last axis of one would keep XLA from vectorising along the edges.
    table, lanes = (sums[:, 0], ()) if sums.shape[1] == 1 else (sums, -1)
    terms = []
    index, fraction = (materialise(x) if len(x) > 1 else x for x in (index, fraction))
    for i, f, w in zip(index, fraction, weight, strict=True):
        left, right = take(table, i), take(table, i + 1)
        terms.append((left + (right - left) * jnp.expand_dims(f, lanes)) * jnp.expand_dims(w, lanes))
    total = materialise(functools.reduce(jnp.add, terms))
    return jnp.diff(total, axis=1).reshape(len(total), -1, sums.shape[1])


def sweep(image: jax.Array, *fields: jax.Array, power: int) -> jax.Array:
    """(row, column, lane) to (view, channel, lane): each row's mean in the beam / distance^power, summed."""
    n_rows, n_columns, lanes = image.shape
    sums = materialise(running_sum(image.swapaxes(0, 1)).swapaxes(0, 1).reshape(-1, lanes))
    empty = jnp.zeros_like(image, shape=(GROUP, Beams(*fields).steep.shape[1], lanes))

    def views(beams: Beams) -> jax.Array:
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

    def if_any(beams: Beams) -> jax.Array:
        return jax.lax.cond(beams.steep.any(), views, lambda _: empty, beams)

    return jax.lax.map(jax.checkpoint(if_any), Beams(*map(_groups, fields))).reshape(-1, *empty.shape[1:])


def sweep_back(
    sinogram: jax.Array, *fields: jax.Array, power: int, shape: tuple[int, ...], curved: bool
) -> jax.Array:
    """The transpose of `sweep`."""
    (n_rows, n_columns), (n_views, n_beams, lanes), every = shape, sinogram.shape, Beams(*fields)
    # One slice stays in the cache whole, and is fastest a view at a time.
    together, height = (GROUP, BAND) if lanes > 1 else (1, n_rows)
    edges = (jnp.arange(n_columns + 1) - n_columns / 2)[None, None]
    sums = running_sum((sinogram * every.steep[..., None]).swapaxes(0, 1)).swapaxes(0, 1)
    sums, per_slope = materialise(sums.reshape(-1, lanes)), _per_slope(every)
    slopes, per_slopes = every.slopes.ravel(), materialise(jnp.pad(per_slope, ((0, 0), (0, 1))).ravel())
    each = (every, jnp.arange(n_views) * (n_beams + 1), per_slope.sum(1), every.steep.any(1))

    def views(rows: jax.Array, beams: Beams, first: jax.Array, direction: jax.Array) -> jax.Array:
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

        empty = jnp.zeros_like(sinogram, shape=(height, n_columns, lanes))
        return jax.lax.scan(jax.checkpoint(add), empty, jax.tree.map(lambda x: _groups(x, together), each))[0]

    return jax.lax.map(jax.checkpoint(band), _counted(n_rows, height)).reshape(-1, n_columns, lanes)[:n_rows]


_TANGENTS = np.cos(np.linspace(0, np.pi / 2, 64)[:-1])
_ARCTAN = np.polyfit(_TANGENTS**2, np.arctan(_TANGENTS) / _TANGENTS, 8).tolist()


def _arctan(y: jax.Array, x: jax.Array) -> jax.Array:
    """For x > 0, by a polynomial in the half angle's tangent, which vectorises."""
    tangent = y / (x + jnp.sqrt(x * x + y * y))
    return 2 * tangent * functools.reduce(lambda total, c: total * tangent**2 + c, _ARCTAN[1:], _ARCTAN[0])
