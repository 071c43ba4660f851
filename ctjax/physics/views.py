"""How a list of view angles covers the circle. It works on NumPy's arrays and on traced ones."""

from typing import Any, Literal, NamedTuple

import numpy as np

Coverage = Literal["dense", "sparse", "short"]  # a short scan is any that leaves out arcs
DENSE_VIEWS = 180  # fewer than this is a sparse scan
BRIDGED_RAD = np.radians(60)  # the views beside a narrower hole can stand in for it
_MOST_HOLES = 16


class Arc(NamedTuple):
    """The part of the circle that views cover, and its holes: the gaps that stand out from the rest."""

    order: Any  # of the views, starting after the widest gap
    shares_rad: Any  # (view,): half the gap on either side of each, or half a step beside a hole
    step_rad: Any  # the mean gap, holes aside
    middle_rad: Any  # (hole,), widest first
    half_rad: Any  # (hole,): half its width, and 0 for an entry that is no hole
    beside: Any  # (view, hole): 1 for the view at either end

    @property
    def lost_rad(self) -> Any:
        """(hole, hole): how far the rays opposite the central ones of a hole lie inside another."""
        apart = wrapped(self.middle_rad[:, None] + np.pi - self.middle_rad[None])
        return self.half_rad[:, None] + self.half_rad[None] - abs(apart)


def wrapped(angles_rad: Any) -> Any:
    """Between -pi and pi."""
    return (angles_rad + np.pi) % (2 * np.pi) - np.pi


def _count_holes(gaps_rad: Any, widest_rad: Any) -> Any:
    """How many of the widest gaps are arcs left out, rather than views being merely few or irregular."""
    xp, rank = gaps_rad.__array_namespace__(), np.arange(len(widest_rad))
    narrower = xp.where(gaps_rad[None] < widest_rad[:, None], gaps_rad[None], 0)
    ties = (gaps_rad[None] >= widest_rad[:, None]).sum(1) - 1 - rank
    # The usual gap is weighted by its width, so that repeated angles do not count.
    usual = ((narrower**2).sum(1) + ties * widest_rad**2) / (narrower.sum(1) + ties * widest_rad + 1e-9)
    stands_out = (widest_rad > np.radians(5)) & (widest_rad > 6 * usual)
    return xp.where(stands_out | (widest_rad > 2.1 * usual) & (widest_rad > np.pi / 2), rank + 1, 0).max()


def arc_of(angles_rad: Any) -> Arc:
    xp, count = angles_rad.__array_namespace__(), len(angles_rad)
    order = xp.argsort(angles_rad % (2 * np.pi))
    around = angles_rad[order] % (2 * np.pi)
    gaps = xp.diff(around, append=around[:1] + 2 * np.pi)  # from each view to the next
    widest = xp.argsort(-gaps)[: np.clip(count // 10, 1, _MOST_HOLES)]
    is_hole = np.arange(len(widest)) < _count_holes(gaps, gaps[widest])
    step = (2 * np.pi - (gaps[widest] * is_hole).sum()) / xp.maximum(count - is_hole.sum(), 1)
    half = (gaps[widest] - step) / 2 * is_hole
    views, places = np.arange(count)[:, None], xp.argsort(order)
    beside = 1.0 * (views == widest[None]) + (views == (widest[None] + 1) % count)
    shares = (gaps + xp.roll(gaps, 1)) / 2 - (beside * half[None]).sum(1)
    order = order[(np.arange(count) + widest[0] + 1) % count]
    return Arc(order, shares[places], step, (around + gaps / 2)[widest], half, beside[places])


def coverage_of(angles_rad: np.ndarray | None, n_views: int) -> Coverage:
    """Without angles, the views are even."""
    even = True
    if angles_rad is not None:
        if arc_of(angles_rad).half_rad.any():
            return "short"
        around = np.sort(angles_rad % (2 * np.pi))
        even = np.diff(around, append=around[0] + 2 * np.pi).max() <= 1.05 * 2 * np.pi / n_views
    return "dense" if even and n_views >= DENSE_VIEWS else "sparse"
