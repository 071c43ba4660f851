"""The two kernels of the direct method, in pixels from the image's centre.

A beam steeper than 45 degrees crosses each row of pixels over an interval, and takes the row's mean there;
the others do so with the columns. Either is a "line" here. With running sums that mean is two look-ups,
along the line to project and along the detector to backproject, so both directions are gathers. The slices
of a batch lie side by side as lanes, and share each look-up.

No distance is measured from the source: from far away, float32 could not tell two pixels apart.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ctjax.physics.geometry import fan_direction
from ctjax.physics.numerics import cos_sin, materialise, polynomial, running_sum, take

GROUP = 8  # lines or views whose look-ups XLA fuses into one pass
TILE = 64  # pixels a side at most. A tile skips the views whose beams all cross it the other way.


class Beams(NamedTuple):
    """Some views. A pair is (down, right)."""

    central: jax.Array  # (view, 2): the central ray's direction
    quadrant: jax.Array  # (view, beam): the nearest axis, counted anticlockwise from down. Even is steep.
    isocentre: jax.Array  # (2,)
    per_source: jax.Array  # 1 / the distance from the isocentre to the source
    first: jax.Array  # the first beam's outer edge, in beams from the central ray
    pitch: jax.Array  # a beam's angle on a curved detector, or its tangent on a flat one


def _table(rows: jax.Array) -> Any:
    """For `_look_up`: the running sums of (row, entry, lane), and their steps, with the rows end to end."""
    sums = jnp.moveaxis(running_sum(jnp.moveaxis(rows, 2, 0)), 0, 2)
    before, step = (x.reshape(-1, rows.shape[2]) for x in (sums[:, :-1], jnp.diff(sums, axis=1)))
    # One slice's pairs lie side by side, and without the last axis, which would keep XLA from vectorising.
    return materialise(jax.lax.complex(before[:, 0], step[:, 0]) if rows.shape[2] == 1 else (before, step))


def _look_up(table: Any, index: jax.Array, fraction: jax.Array, weight: jax.Array) -> jax.Array:
    if not isinstance(table, tuple):
        pair = take(table, index)
        return (pair.real + pair.imag * fraction) * weight
    index, fraction, weight = materialise((index, fraction[..., None], weight[..., None]))
    return (take(table[0], index) + take(table[1], index) * fraction) * weight


def _add_up(term: Callable[[Any], jax.Array], total: jax.Array, items: Any) -> jax.Array:
    """`total` plus the `term` of each of the GROUP entries of `items`."""
    term = jax.jit(term)  # traced once
    return sum((term(jax.tree.map(lambda x, k=k: x[k], items)) for k in range(GROUP)), total)


def _zeros(shape: tuple[int, ...], like: jax.Array) -> jax.Array:
    return jnp.zeros_like(like, shape=shape + like.shape[2:] * (like.shape[2] > 1))


def _inverse(near: jax.Array, beams: Beams) -> jax.Array:
    """Of a line's distance from the source, in units of the isocentre's. Beams miss a line level with it."""
    level = jnp.abs(near) < jnp.maximum(beams.per_source / 4, 1e-6)
    return jnp.where(level, 0, 1 / jnp.where(level, 1, near))


def _edges(beams: Beams, curved: bool) -> tuple[jax.Array, ...]:
    """(view, slot): whether each edge is steep, its forward and sideways parts, and its path at line 0.

    An edge where the beams turn from rows to columns has a slot for each. A fan turns twice at most.
    """
    turns = jnp.pad(beams.quadrant - beams.quadrant[:, :1], ((0, 0), (2, 2)), "edge")
    turns = jnp.minimum(turns[:, 1:], 1) + (turns[:, :-1] > 1)
    steep = (beams.quadrant[:, :1] + turns) % 2 == 0
    u = (beams.first + jnp.arange(-2, turns.shape[1])) * beams.pitch
    gamma = materialise(fan_direction(u, curved))
    cos, sin = (
        jnp.where(turns == 0, x[None, 2:], jnp.where(turns == 1, x[None, 1:-1], x[None, :-2])) for x in gamma
    )
    down = beams.central[:, :1] * cos - beams.central[:, 1:] * sin
    right = beams.central[:, 1:] * cos + beams.central[:, :1] * sin
    aside = sin / beams.per_source + down * beams.isocentre[1] - right * beams.isocentre[0]
    forward = jnp.where(steep, down, right)
    forward = jnp.where(jnp.abs(forward) < 0.1, 0.1, forward)
    return (
        steep,
        forward,
        jnp.where(steep, right, down) / forward,
        jnp.where(steep, aside, -aside) / forward,
        cos,
    )


def sweep(image: jax.Array, *fields: jax.Array, power: int, curved: bool) -> jax.Array:
    """(row, column, lane) to (view, beam, lane): each line's mean in the beam / distance^power, summed."""
    beams, (n_rows, n_columns, lanes) = Beams(*fields), image.shape
    side = -(-max(n_rows, n_columns) // GROUP) * GROUP
    square = jnp.pad(image, ((0, side - n_rows), (0, side - n_columns), (0, 0)))
    table = _table(jnp.concatenate([square, square.swapaxes(0, 1)]))
    steep, forward, slope, start, cos = materialise(_edges(beams, curved))
    # From here on, lines and places count from the image's corner.
    start = start + jnp.where(steep, n_columns - slope * (n_rows - 1), n_rows - slope * (n_columns - 1)) / 2
    near = (
        beams.central - ((np.array([n_rows, n_columns]) - 1) / 2 + beams.isocentre)[None] * beams.per_source
    )
    inverse = _inverse(near[None] + jnp.arange(side)[:, None, None] * beams.per_source, beams)
    start, weights = materialise((start, inverse * jnp.abs(inverse) ** power))

    def term(item: tuple[jax.Array, jax.Array]) -> jax.Array:
        line, weight = item
        at = jnp.clip(start + slope * line, 0, side)
        pixel = jnp.minimum(at.astype(int), side - 1)
        index = pixel + (line + jnp.where(steep, 0, side)) * side
        return _look_up(table, index, at - pixel, jnp.where(steep, weight[:, :1], weight[:, 1:]))

    lines = jnp.arange(side).reshape(-1, GROUP), weights.reshape(-1, GROUP, *weights.shape[1:])
    add = jax.checkpoint(lambda total, items: (_add_up(term, total, items), None))
    total = jax.lax.scan(add, _zeros(steep.shape, image), lines)[0].reshape(*steep.shape, lanes)
    sine = cos_sin(beams.pitch)[1] if curved else beams.pitch * cos[:, 1:] * cos[:, :-1]
    per_width = jnp.where(steep, forward, -forward)[:, 1:] * forward[:, :-1] * (beams.per_source / sine)
    means, turns = jnp.diff(total, axis=1) * per_width[..., None], beams.quadrant - beams.quadrant[:, :1]
    turns = turns[..., None]
    return jnp.where(turns == 0, means[:, :-2], jnp.where(turns == 1, means[:, 1:-1], means[:, 2:]))


class _Visits(NamedTuple):
    """(visit, tile): the views that reach each tile, first. A pair is (across the lines, along them)."""

    wanted: jax.Array
    row: jax.Array  # of the table
    central: tuple[jax.Array, jax.Array]


def _visits(beams: Beams, steep: np.ndarray, lines: jax.Array, places: jax.Array) -> _Visits:
    n_views = len(beams.central)
    central = [
        jnp.where(steep[None], beams.central[:, k, None], beams.central[:, 1 - k, None]) for k in (0, 1)
    ]
    (across, wide), (along, long) = (
        (e + (x[None, :, 0] + x[None, :, -1]) * beams.per_source / 2, (x[None, :, -1] - x[None, :, 0]) / 2)
        for e, x in zip(central, (lines, places), strict=True)
    )
    slack = (wide + long) * beams.per_source + 4 * beams.pitch + 1e-4
    wanted = jnp.abs(across) + slack >= jnp.abs(along)
    views = jnp.sort(jnp.arange(n_views)[:, None] + n_views * ~wanted, axis=0, stable=False)
    views = jnp.pad(views, ((0, -n_views % GROUP), (0, 0)), constant_values=n_views)
    wanted, views = views < n_views, views % n_views
    down, right = take(beams.central[:, 0], views), take(beams.central[:, 1], views)
    central_pair = jnp.where(steep[None], down, right), jnp.where(steep[None], right, down)
    return _Visits(wanted, views + n_views * ~steep[None], central_pair)


def _tiles(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each tile twice, as rows and as columns: which it is, its lines, and the edges of its pixels."""
    size = -(-max(shape[:2]) // -(-max(shape[:2]) // TILE) // GROUP) * GROUP
    corners = np.indices([-(-n // size) for n in shape[:2]]).reshape(2, -1, 1) * size
    lines, places = (
        [
            np.minimum(corner + np.arange(size + edge), n - 1 + edge) - (n - 1 + edge) / 2
            for corner, n in zip(corners, shape, strict=False)
        ]
        for edge in (0, 1)
    )
    return np.repeat([True, False], corners.shape[1]), np.concatenate(lines), np.concatenate(places[::-1])


def sweep_back(
    sinogram: jax.Array, *fields: jax.Array, power: int, curved: bool, shape: tuple[int, ...]
) -> jax.Array:
    """The transpose of `sweep`."""
    beams, (_, n_beams, lanes) = Beams(*fields), sinogram.shape
    table = _table(jnp.concatenate([sinogram * (beams.quadrant % 2 == k)[..., None] for k in (0, 1)]))
    steep, lines, places = _tiles(shape)
    lines, places = (
        x - jnp.where(steep, beams.isocentre[::k][0], beams.isocentre[::k][1])[:, None]
        for x, k in ((lines, 1), (places, -1))
    )
    line, place, hand = materialise(
        (lines[:, None], places[:, :, None], np.where(steep, 1.0, -1)[:, None, None])
    )

    def term(visit: _Visits) -> jax.Array:
        wanted, row, (e_line, e_place) = jax.tree.map(lambda x: x[:, None, None], visit)
        along = 1 + (e_line * line + e_place * place) * beams.per_source
        across = hand * (e_line * place - e_place * line) * beams.per_source
        at = (_arctan(across, along) if curved else across / along) * (1 / beams.pitch) - beams.first
        at = jnp.clip(at, 0, n_beams)
        beam = jnp.minimum(at.astype(int), n_beams - 1)
        inverse, t = _inverse(e_line + line * beams.per_source, beams), at - beam
        # Its share of the beam's angle is not quite its share of the beam's width along the line.
        bend = (hand * e_place * along + curved * e_line * across) * (inverse * beams.pitch)
        weight = jnp.sign(inverse) * jnp.abs(inverse) ** power * (hand * wanted)
        return _look_up(table, beam + row * n_beams, t - t * (1 - t) * bend, weight)

    def add(total: jax.Array, visits: _Visits) -> tuple[jax.Array, None]:
        return jax.lax.cond(visits.wanted.any(), _add_up_terms, lambda total, _: total, total, visits), None

    _add_up_terms = functools.partial(_add_up, term)
    visits = jax.tree.map(lambda x: x.reshape(-1, GROUP, len(steep)), _visits(beams, steep, lines, places))
    total = jax.lax.scan(
        jax.checkpoint(add), _zeros((*places.shape, size := lines.shape[1]), sinogram), visits
    )[0]
    by_rows, by_columns = jnp.diff(total, axis=1).reshape(2, -(-shape[0] // size), -1, size, size, lanes)
    tiles = (by_rows.swapaxes(2, 3) + by_columns).swapaxes(1, 2)
    return tiles.reshape(len(tiles) * size, -1, lanes)[: shape[0], : shape[1]]


_TANGENTS = np.cos(np.linspace(0, np.pi / 2, 64)[:-1])
_ARCTAN = np.polyfit(_TANGENTS**2, np.arctan(_TANGENTS) / _TANGENTS, 8).tolist()


def _arctan(y: jax.Array, x: jax.Array) -> jax.Array:
    """For x > 0, by a polynomial in the half angle's tangent, which vectorises."""
    tangent = y / (x + jnp.sqrt(x * x + y * y))
    return 2 * tangent * polynomial(tangent**2, _ARCTAN[::-1])
