"""How a list of view angles covers the circle. It works on NumPy's arrays and on traced ones."""

from typing import Any, Literal, NamedTuple

import numpy as np

Coverage = Literal["dense", "sparse", "short"]
DENSE_VIEWS = 180  # fewer than this is a sparse scan


def _gaps(angles_rad: Any) -> tuple[Any, Any]:
    """The order of the views around the circle, and the angle from each in that order to the next."""
    xp = angles_rad.__array_namespace__()
    wrapped = angles_rad % (2 * np.pi)
    order = xp.argsort(wrapped)
    return order, xp.diff(wrapped[order], append=wrapped[order[:1]] + 2 * np.pi)


def _is_short(gaps_rad: Any) -> Any:
    """Whether the views leave out an arc, rather than being merely few or irregular.

    The widest gap is then over 10 degrees and stands out from the rest, or is most of the circle.
    """
    widest = gaps_rad.max()
    rest = ((gaps_rad**2).sum() - widest**2) / (2 * np.pi - widest + 1e-9)  # repeated angles do not count
    return (widest > np.radians(10)) & (widest > 6 * rest) | (widest > 2.1 * rest) & (widest > np.pi / 2)


class Arc(NamedTuple):
    """The part of the circle that views cover: all of it, or for a short scan, all but the widest gap."""

    order: Any  # of the views along it
    shares_rad: Any  # (view,): half the gap on either side of each
    along_rad: Any  # (view,): from its start
    length_rad: Any
    short: Any

    @property
    def step_rad(self) -> Any:
        return self.length_rad / len(self.order)


def arc_of(angles_rad: Any) -> Arc:
    xp, (order, gaps) = angles_rad.__array_namespace__(), _gaps(angles_rad)
    count, short = len(gaps), _is_short(gaps)
    turned = (xp.arange(count) + gaps.argmax() + 1) % count  # to start after the widest gap
    order, gaps = order[turned], gaps[turned]
    # A short scan reaches half a step past each end.
    last = xp.where(short, gaps[:-1].sum() / max(count - 1, 1), gaps[-1])
    before, after = (xp.concatenate(parts) for parts in ([last[None], gaps[:-1]], [gaps[:-1], last[None]]))
    places = xp.argsort(order)
    return Arc(
        order, ((before + after) / 2)[places], (xp.cumsum(before) - last / 2)[places], after.sum(), short
    )


def coverage_of(angles_rad: np.ndarray | None, n_views: int) -> Coverage:
    """Without angles, the views are even."""
    even = True
    if angles_rad is not None:
        gaps = _gaps(angles_rad)[1]
        if _is_short(gaps):
            return "short"
        even = gaps.max() <= 1.05 * 2 * np.pi / n_views
    return "dense" if even and n_views >= DENSE_VIEWS else "sparse"
