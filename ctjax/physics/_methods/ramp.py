"""The ramp filter, across parallel rays for the Fourier method and across the fan for the direct one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft

from ctjax.physics.geometry import FanBeam
from ctjax.physics.numerics import fade, fft_rows, materialise, matmul, place, sine


def _numbers(n_channels: int) -> np.ndarray:
    """(parity, channel): the even ones, then the odd, and then more to a count that suits `fft_rows`."""
    return np.arange(n_channels + -n_channels % 64).reshape(-1, 2).T


def channels(scanner: FanBeam) -> np.ndarray:
    """The order in which the Fourier method keeps them, so that the ramp needs no shuffle."""
    return np.minimum(_numbers(scanner.n_channels), scanner.n_channels - 1).ravel()


def is_channel(scanner: FanBeam) -> np.ndarray:
    return _numbers(scanner.n_channels).ravel() < scanner.n_channels


def to_channels(sinogram: jax.Array) -> jax.Array:
    """(view, channel) to (channel in that order, view)."""
    padded = place(sinogram, 0, _numbers(sinogram.shape[1]).size)
    return padded.reshape(len(sinogram), -1, 2).transpose(2, 1, 0).reshape(-1, len(sinogram))


def from_channels(rows: jax.Array, n_channels: int) -> jax.Array:
    return rows.reshape(2, -1, rows.shape[1]).transpose(2, 1, 0).reshape(rows.shape[1], -1)[:, :n_channels]


def parallel_rays_mm(scanner: FanBeam) -> tuple[jax.Array, jax.Array]:
    """For `channels`: the distance from the isocentre, R sin(gamma), and the spacing there."""
    (cos, sin), step = scanner.direction(channels(scanner)), scanner.gamma_step_rad(channels(scanner))
    return materialise((scanner.source_iso_mm * sin, scanner.source_iso_mm * cos * step))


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
    return sine(apart / (2 * np.pi)) if scanner.detector == "curved" else jnp.asarray(apart)


def _taps(lag: jax.Array | np.ndarray, distance: jax.Array, spacing: jax.Array | float) -> jax.Array:
    """The band-limited ramp sampled in space, which leaves no error at DC (Kak and Slaney, chapter 3)."""
    odd = jnp.where(lag & 1, -spacing / (np.pi * jnp.where(lag & 1, distance, 1)) ** 2, 0)
    return jnp.where(lag == 0, 1 / (4 * spacing), odd)


class ParallelRamp(NamedTuple):
    """The ramp across parallel rays. Its taps at even lags are zero, which leaves two smaller matrices."""

    scanner: FanBeam
    crossed: jax.Array  # (parity, channel of the other parity, channel)
    spacing_mm: jax.Array
    overhang: jax.Array  # (end, channel): what the first and the last channel add

    def __call__(self, x: jax.Array) -> jax.Array:
        """Filters (channel, anything), in the order of `channels`."""
        crossed = matmul(self.crossed, x.reshape(2, -1, x.shape[1]))[::-1].reshape(x.shape)
        last = int(np.argmax(_numbers(self.scanner.n_channels) == self.scanner.n_channels - 1))
        ends = self.overhang[0, :, None] * x[:1] + self.overhang[1, :, None] * x[last : last + 1]
        return crossed + x * (0.25 / self.spacing_mm[:, None]) + ends


def parallel_ramp(scanner: FanBeam) -> ParallelRamp:
    """For rays at the channels' uneven distances, R sin(gamma)."""
    n, decay, own = scanner.n_channels, _overhang(scanner.n_channels), channels(scanner).reshape(2, -1)
    beyond = np.stack([-1 - np.arange(len(decay)), n + np.arange(len(decay))])
    overhang = matmul(_between(scanner, own.reshape(1, -1), beyond), decay)
    return ParallelRamp(scanner, _between(scanner, own[::-1], own), parallel_rays_mm(scanner)[1], overhang)


def _between(scanner: FanBeam, to: np.ndarray, sources: np.ndarray) -> jax.Array:
    """The parallel ramp's taps (group, to, from) at odd lags, for channel numbers (group, channel)."""
    to, sources, step = to[:, :, None], sources[:, None], scanner.channel_mm / scanner.source_detector_mm
    (cos, sin), (cos2, sin2) = (scanner.direction(x) for x in (to, sources))
    lag = jnp.asarray(to) - sources
    flat = scanner.detector == "flat"
    # This is sin - sin2 in steps, without the cancellation that would put rings in the image.
    distance = _sine_between(scanner, lag) / step * (cos + cos2) / (1 + cos * cos2 + sin * sin2)
    distance, spacing = (distance * cos * cos2, cos2**3) if flat else (distance, jnp.abs(cos2))
    return jnp.where(lag == 0, 0, _taps(lag, distance, spacing)) / scanner.ray_mm


def padded_length(n_channels: int) -> int:
    """Long enough that the ramp's convolution does not wrap around."""
    return 2 * scipy.fft.next_fast_len(n_channels + len(_overhang(n_channels)), real=True)


def fan_spectrum(scanner: FanBeam, views: jax.Array) -> jax.Array:
    """The padded FFT of (view, channel) after the fan-beam ramp, in units of one channel."""
    n, overhang = padded_length(scanner.n_channels), _overhang(scanner.n_channels)
    decay = np.pad(overhang, (0, n - scanner.n_channels - len(overhang)))[None]
    padded = jnp.concatenate([views, views[:, -1:] * decay + views[:, :1] * decay[:, ::-1]], 1)
    lag = np.minimum(np.arange(n), n - np.arange(n))
    step = scanner.channel_mm / scanner.source_detector_mm
    taps = _taps(lag, _sine_between(scanner, lag) / step, 1.0)
    return fft_rows(jnp.fft.rfft, padded) * jnp.fft.rfft(taps).real[None]
