"""What both FBPs do to a sinogram before backprojecting it: view weights and the fan-beam ramp."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft

from ctjax.physics.geometry import FanBeam, view_gaps
from ctjax.physics.numerics import cos_sin, fade, materialise, matmul


def view_weights_rad(scanner: FanBeam) -> jax.Array:
    """The share of the turn that each view stands for: half the gap on either side of it."""
    if scanner.angles_rad is None:
        return jnp.full(scanner.n_views, 2 * np.pi / scanner.n_views)
    order, gaps = view_gaps(scanner.beta_rad)
    return ((gaps + jnp.roll(gaps, 1)) / 2)[jnp.argsort(order)]


def passband(cycles_per_ray: jax.Array) -> jax.Array:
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


def parallel_matrix(scanner: FanBeam) -> jax.Array:
    """The ramp across parallel rays at the channels' uneven distances R sin(gamma), as (channel, channel)."""
    n, decay = scanner.n_channels, _overhang(scanner.n_channels)

    def block(channels: np.ndarray) -> jax.Array:
        gamma, other = scanner.gamma_rad(), scanner.gamma_rad(channels)
        (cos, sin), (cos2, sin2) = (
            (materialise(jnp.cos(g)), materialise(jnp.sin(g))) for g in (gamma, other)
        )
        cosines, lag = jnp.outer(cos, cos2), jnp.arange(n)[:, None] - channels[None]
        sine = _sine_between(scanner, lag) * (1 if scanner.detector == "curved" else cosines)
        # This is sin - sin', without the cancellation that would put rings in the image.
        distance = sine * (cos[:, None] + cos2[None]) / (1 + cosines + jnp.outer(sin, sin2))
        spacing = materialise(jnp.abs(cos2) * scanner.gamma_step_rad(channels))
        return _taps(lag, distance, spacing[None]) / scanner.source_iso_mm

    beyond = np.arange(len(decay))
    first, last = (
        materialise(matmul(block(channels), decay))[:, None] for channels in (-1 - beyond, n + beyond)
    )
    column = jnp.arange(n)[None]
    return block(np.arange(n)) + jnp.where(column == 0, first, 0) + jnp.where(column == n - 1, last, 0)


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
    return jnp.fft.rfft(padded) * jnp.fft.rfft(taps).real[None]
