"""How much each ray counts in FBP. A full turn measures every line twice, and then both count alike.

The ray opposite (beta, gamma) is (beta + pi + 2 gamma, -gamma). Where one of the two is missing, in a hole
of the arc or past the short side of an offset detector, the other counts double. The weight passes smoothly
from one to the other (Noo et al. 2002), since the ramp would turn a step into a streak.
"""

import jax
import jax.numpy as jnp
import numpy as np

from ctjax.physics.geometry import FanBeam
from ctjax.physics.numerics import fade, materialise, matmul, take
from ctjax.physics.views import BRIDGED_RAD, Arc, arc_of, wrapped

_TAPER_RAD = np.radians(30)
_TABLE = 4096  # samples a turn


def ray_weights_rad(scanner: FanBeam) -> jax.Array:
    """(view or 1, channel): the share of the turn that each ray stands for, where every line counts twice."""
    side = _side(scanner)[None]
    if scanner.angles_rad is None:
        return (1 + side) * (2 * np.pi / scanner.n_views)
    arc = arc_of(scanner.beta_rad)
    if not scanner.may_have_holes:
        return (1 + side) * materialise(arc.shares_rad)[:, None]
    side = jnp.where(2 * arc.half_rad[0] > BRIDGED_RAD, 0, side)  # the other side may never have seen it
    arc, gamma, beta = materialise((arc, scanner.gamma_rad()[None], scanner.beta_rad[:, None]))
    trust = materialise(_trust(arc))
    own, opposite = materialise(_look_up(trust, beta)), _look_up(trust, beta + np.pi + 2 * gamma)
    lead = (own - opposite) / (own + opposite)
    bridges = arc.beside * jnp.where(2 * arc.half_rad > BRIDGED_RAD, 0, arc.half_rad)[None]
    in_holes = matmul(bridges, 1 + side + (1 - side**2) * (_share_unseen(arc, gamma) - 1))
    return arc.shares_rad[:, None] * (1 + side + (1 - side**2) * lead) + in_holes


def _side(scanner: FanBeam) -> jax.Array:
    """(channel,): from -1 at the short end of an offset detector to 1 where only its long side sees."""
    half, offset = scanner.n_channels / 2, jnp.asarray(scanner.channel_offset)
    short = half - jnp.abs(offset)
    toward_long = (jnp.arange(scanner.n_channels) + 0.5 - half + offset) * jnp.sign(offset)
    width = jnp.clip(2 * short, 1e-3, half / 2)
    side = fade((short - toward_long) / width, 0, 1) - fade((short + toward_long) / width, 0, 1)
    return jnp.where(jnp.abs(offset) > scanner.centred_within, side, 0)


def _trust(arc: Arc) -> jax.Array:
    """Around the circle: next to 0 in a hole, and rising to 1 away from all of them."""
    beta = np.linspace(0, 2 * np.pi, _TABLE + 1)[None]
    away = jnp.abs(wrapped(beta - arc.middle_rad[:, None])) - arc.half_rad[:, None]
    t = jnp.where(arc.half_rad[:, None] > 0, jnp.clip(away / _TAPER_RAD, 0, 1), 1)
    return (t**2 * (3 - 2 * t)).prod(0) + 1e-12


def _look_up(table: jax.Array, beta_rad: jax.Array) -> jax.Array:
    turns = beta_rad / (2 * np.pi)
    at = (turns - jnp.floor(turns)) * _TABLE
    index = jnp.minimum(at.astype(int), _TABLE - 1)
    left, right = take(table, index), take(table, index + 1)
    return left + (right - left) * jnp.clip(at - index, 0, 1)


def _share_unseen(arc: Arc, gamma: jax.Array) -> jax.Array:
    """(hole, channel): the share of its rays whose opposites are missing too, which its two views stand for.

    Opposites in a hole too wide to be bridged count double, since nothing stands for them there.
    """
    own, other = arc.half_rad[:, None, None], arc.half_rad[None, :, None]
    apart = wrapped(arc.middle_rad[:, None, None] + np.pi + 2 * gamma[None] - arc.middle_rad[None, :, None])
    overlap = jnp.clip(own + other - jnp.abs(apart), 0, 2 * jnp.minimum(own, other))
    return (overlap * (1 + (2 * other > BRIDGED_RAD))).sum(1) / jnp.maximum(2 * own[:, 0], 1e-6)
