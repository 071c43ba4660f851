"""A triage network made for raw data: FBP with a learned filter, learned windows, then the DenseNet."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ctjax.models.densenet import DenseNet121
from ctjax.models.head_inputs import HEAD_WINDOWS_HU, HeadFrame, shrink, window
from ctjax.physics.geometry import FanBeam
from ctjax.physics.projector import fbp
from ctjax.physics.units import mu_to_hu

_KNOTS = 8
_REACH = 16.0  # lets a thousand steps of Adam close the filter at the Nyquist frequency


class LearnedFBP(DenseNet121):
    """Before training it computes the four fixed windows of a plain FBP, which is its control.

    `fov_mm`, `matrix` and `size` are those of a `HeadFrame`.
    """

    fov_mm: float = 250.0
    matrix: int = 512
    size: int = 256
    every_nth_view: int = 16

    @property
    def frame(self) -> HeadFrame:
        return HeadFrame(fov_mm=self.fov_mm, matrix=self.matrix, size=self.size)

    @property
    def scanner(self) -> FanBeam:
        return self.frame.scanner.every_nth_view(self.every_nth_view)

    @nn.nowrap
    def smallest_input(self, variables: Any) -> tuple[int, ...]:
        return 1, self.scanner.n_views, self.scanner.n_channels, 1

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        """Line integrals (batch, slice, view, channel, 1) -> (batch, n_classes) logits."""
        knots = self.param("filter", nn.initializers.zeros, (_KNOTS,))
        changes = self.param("windows", nn.initializers.zeros, (len(HEAD_WINDOWS_HU), 2))
        kernel = functools.partial(learned_filter, knots, self.scanner.ray_mm)
        hu = mu_to_hu(fbp(x[..., 0], self.frame.grid, self.scanner, kernel=kernel, method="direct"))
        channels = [shrink(window(hu, *one), self.size) for one in learned_windows(changes)]
        return super().__call__(jnp.stack(channels, -1), train=train)


def learned_filter(knots: jax.Array, ray_mm: float, cycles_per_mm: Any) -> jax.Array:
    """What multiplies the ramp, from 0 to 2. It stays 1 at zero frequency, so that HU stay HU."""
    relative = jnp.minimum(2 * ray_mm * cycles_per_mm, 1)
    return 2 * nn.sigmoid(_REACH * relative**2 * jnp.interp(relative, jnp.linspace(0, 1, len(knots)), knots))


def learned_windows(changes: jax.Array) -> jax.Array:
    """(window, 2) level and width in HU. Each moves in units of its own first width."""
    level, width = np.transpose(list(HEAD_WINDOWS_HU.values()))
    return jnp.stack([level + width * changes[:, 0], width * jnp.exp(changes[:, 1])], -1)
