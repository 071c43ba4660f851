"""What both FBPs do to a sinogram before backprojecting it: ray weights and the fan-beam ramp."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft

from ctjax.physics.geometry import FanBeam
from ctjax.physics.numerics import cos_sin, fade, fft_rows, materialise, matmul
from ctjax.physics.views import Arc, arc_of


def ray_weights_rad(scanner: FanBeam) -> jax.Array:
    """(view, channel): the share of the turn that each ray stands for, where every line counts twice."""
    if scanner.angles_rad is None:
        return jnp.full((scanner.n_views, 1), 2 * np.pi / scanner.n_views)
    arc = arc_of(scanner.beta_rad)
    return arc.shares_rad[:, None] * jnp.where(arc.short, 2 * _parker(arc, scanner.gamma_rad()[None]), 1)


def _parker(arc: Arc, gamma: jax.Array) -> jax.Array:
    """Parker's weights, stretched to the whole arc (Silver 2000). A ray recurs pi + 2 gamma later."""

    def rise(along: jax.Array, twice_over: jax.Array) -> jax.Array:
        return cos_sin(jnp.clip(along / jnp.maximum(twice_over, 1e-6), 0, 1) / 4)[1] ** 2

    along, spare, gamma = materialise(arc.along_rad)[:, None], arc.length_rad - np.pi, materialise(gamma)
    return rise(along, spare - 2 * gamma) * rise(arc.length_rad - along, spare + 2 * gamma)


def passband(cycles_per_ray: jax.Array | np.ndarray) -> jax.Array:
    """Interpolation between channels: close to ideal, with short tails."""
    return fade(cycles_per_ray, 0.375, 0.625)


def _overhang(n_channels: int) -> np.ndarray:
    """How a view that an object overhangs is continued to zero. Cut off, it would leave a bright rim."""
    length = n_channels // 16
    return np.cos(np.pi / 2 * np.arange(1, length + 1) / (length + 1))


def _sine_between(scanner: FanBeam, lag: jax.Array | np.ndarray) -> jax.Array:
    """sin(gamma - gamma') of channels `lag` apart; on a flat detector, over cos(gamma) cos(gamma')."""
    apart = lag * (scanner.channel_mm / scanner.source_detector_mm)
    return cos_sin(apart / (2 * np.pi))[1] if scanner.detector == "curved" else jnp.asarray(apart)


def _taps(lag: jax.Array | np.ndarray, distance: jax.Array, spacing: jax.Array) -> jax.Array:
    """The band-limited ramp sampled in space, which leaves no error at DC (Kak and Slaney, chapter 3)."""
    odd = jnp.where(lag & 1, -spacing / (np.pi * jnp.where(lag & 1, distance, 1)) ** 2, 0)
    return jnp.where(lag == 0, 1 / (4 * spacing), odd)


class ParallelRamp(NamedTuple):
    """The ramp across parallel rays. Its taps at even lags are zero, which leaves two smaller matrices."""

    from_odd: jax.Array  # (even channel, odd channel)
    from_even: jax.Array
    own: jax.Array  # (channel, 1)
    overhang: tuple[jax.Array, jax.Array]  # (channel, 1): what the first and the last channel add

    def __call__(self, x: jax.Array) -> jax.Array:
        """Filters (channel, anything)."""
        even, odd = jnp.pad(x, ((0, len(x) % 2), (0, 0))).reshape(-1, 2, x.shape[1]).swapaxes(0, 1)
        crossed = jnp.stack([matmul(self.from_odd, odd), matmul(self.from_even, even)], 1)
        ends = self.overhang[0] * x[:1] + self.overhang[1] * x[-1:]
        return crossed.reshape(-1, x.shape[1])[: len(x)] + self.own * x + ends


def parallel_ramp(scanner: FanBeam) -> ParallelRamp:
    """For rays at the channels' uneven distances, R sin(gamma)."""
    n, decay = scanner.n_channels, _overhang(scanner.n_channels)
    channels, even, beyond = np.arange(n), np.arange(0, n, 2), np.arange(len(decay))
    first, last = (
        materialise(matmul(_between(scanner, channels, outside), decay))[:, None]
        for outside in (-1 - beyond, n + beyond)
    )
    spacing = scanner.source_iso_mm * jnp.cos(scanner.gamma_rad()) * scanner.gamma_step_rad()
    from_odd, from_even = _between(scanner, even, even + 1), _between(scanner, even + 1, even)
    return ParallelRamp(from_odd, from_even, 1 / (4 * spacing[:, None]), (first, last))


def _between(scanner: FanBeam, to: np.ndarray, channels: np.ndarray) -> jax.Array:
    """The parallel ramp's taps, as (to, from)."""
    gammas = scanner.gamma_rad(to)[:, None], scanner.gamma_rad(channels)[None]
    (cos, sin), (cos2, sin2) = ((materialise(jnp.cos(g)), materialise(jnp.sin(g))) for g in gammas)
    lag = jnp.asarray(to)[:, None] - channels[None]
    sine = _sine_between(scanner, lag) * (1 if scanner.detector == "curved" else cos * cos2)
    # This is sin - sin2, without the cancellation that would put rings in the image.
    distance = sine * (cos + cos2) / (1 + cos * cos2 + sin * sin2)
    spacing = materialise(jnp.abs(cos2) * scanner.gamma_step_rad(channels)[None])
    return _taps(lag, distance, spacing) / scanner.source_iso_mm


def padded_length(n_channels: int) -> int:
    """Long enough that the ramp's convolution does not wrap around."""
    return 2 * scipy.fft.next_fast_len(n_channels + len(_overhang(n_channels)), real=True)


def fan_spectrum(scanner: FanBeam, views: jax.Array) -> jax.Array:
    """The padded FFT of (view, channel) after the fan-beam ramp."""
    n, overhang = padded_length(scanner.n_channels), _overhang(scanner.n_channels)
    decay = np.pad(overhang, (0, n - scanner.n_channels - len(overhang)))[None]
    padded = jnp.concatenate([views, views[:, -1:] * decay + views[:, :1] * decay[:, ::-1]], 1)
    lag = np.minimum(np.arange(n), n - np.arange(n))
    taps = _taps(lag, _sine_between(scanner, lag), scanner.channel_mm / scanner.source_detector_mm)
    return fft_rows(jnp.fft.rfft, padded) * jnp.fft.rfft(taps).real[None]
