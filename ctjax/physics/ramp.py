"""What both FBPs do to a sinogram before backprojecting it: view weights and the fan-beam ramp."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft

from ctjax.physics.geometry import FanBeam, view_gaps
from ctjax.physics.numerics import fade


def view_weights_rad(scanner: FanBeam) -> jax.Array:
    """The share of the turn that each view stands for: half the gap on either side of it."""
    if scanner.angles_rad is None:
        return jnp.full(scanner.n_views, 2 * np.pi / scanner.n_views)
    order, gaps = view_gaps(scanner.beta_rad)
    return ((gaps + jnp.roll(gaps, 1)) / 2)[jnp.argsort(order)]


def passband(cycles_per_ray: jax.Array) -> jax.Array:
    """Interpolation between channels: close to ideal, with short tails."""
    return fade(cycles_per_ray, 0.375, 0.625)


def _tail(n_channels: int) -> int:
    return n_channels // 16


def padded_length(n_channels: int) -> int:
    """Long enough that the ramp's convolution does not wrap around."""
    return 2 * scipy.fft.next_fast_len(n_channels + _tail(n_channels), real=True)


def ramp_response(scanner: FanBeam) -> jax.Array:
    """The band-limited ramp, sampled in space and then transformed, which leaves no error at DC."""
    n = padded_length(scanner.n_channels)
    lag = np.minimum(np.arange(n), n - np.arange(n))
    step = scanner.channel_mm / scanner.source_detector_mm
    apart = np.maximum(lag, 1) * step
    if scanner.detector == "curved":
        apart = jnp.sin(jnp.minimum(apart, np.pi - step))
    return jnp.fft.rfft(jnp.where(lag == 0, 1 / (4 * step), -(lag % 2) * step / (np.pi * apart) ** 2)).real


def channel_spectrum(views: jax.Array) -> jax.Array:
    """The padded FFT of (view, channel).

    A view that an object overhangs is continued smoothly to zero, or its edge would become a bright rim.
    """
    n_views, n_channels = views.shape
    tail, n = _tail(n_channels), padded_length(n_channels)
    decay = np.cos(np.pi / 2 * (np.arange(n - n_channels) + 1).clip(max=tail + 1) / (tail + 1)).astype(views.dtype)
    outside = views[:, -1:] * decay[None] + views[:, :1] * decay[None, ::-1]
    return jnp.fft.rfft(jnp.concatenate([views, outside], 1))


def ramp_gain(scanner: FanBeam) -> jax.Array:
    """Turns the convolution along channels into the integral of -g / (2 pi^2 sin^2) over the fan angle."""
    return scanner.channel_mm / scanner.source_detector_mm / scanner.gamma_step_rad()
