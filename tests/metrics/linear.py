"""A linear imaging system whose noise spectrum and transfer function are known in closed form."""

import numpy as np
from scipy import fft, special

TRANSFERS = {
    "gaussian": lambda f: np.exp(-2 * (np.pi * 0.6 * f) ** 2),
    "hann": lambda f: np.cos(np.pi / 2 * np.minimum(f / 0.8, 1)) ** 2,
    "edge-enhancing": lambda f: (1 + (f / 0.3) ** 2) * np.exp(-((f / 0.45) ** 2)),
    "long-tailed": lambda f: (1 + (f / 0.25) ** 2) ** -1.5,
}


def frequencies(size, pixel_mm):
    axis = fft.fftfreq(size, pixel_mm)
    return np.hypot(axis[:, None], axis)


def ct_power(f):
    """A ramp under a Hann window, in HU^2 mm^2; its standard deviation is 10 HU."""
    return 1047 * f * TRANSFERS["hann"](f) ** 2 + 1e-9


def noise(rng, n, size, pixel_mm, power=ct_power):
    white = fft.fft2(rng.standard_normal((n, size, size)))
    return fft.ifft2(white * np.sqrt(power(frequencies(size, pixel_mm))) / pixel_mm).real


def disc(size, pixel_mm, diameter_mm, transfer, center=None):
    """A disc of unit contrast seen through `transfer`, from its exact Fourier transform."""
    u = np.pi * diameter_mm * frequencies(size, pixel_mm) + 1e-12
    spectrum = np.pi * diameter_mm**2 / 2 * special.j1(u) / u * transfer(frequencies(size, pixel_mm))
    row, col = center or ((size - 1) / 2,) * 2
    shift = np.exp(-2j * np.pi * (row * fft.fftfreq(size)[:, None] + col * fft.fftfreq(size)))
    return fft.ifft2(spectrum * shift).real / pixel_mm**2


def crossing(transfer, level):
    f = np.linspace(0, 3, 30001)
    return f[np.argmax(transfer(f) < level)]


def channel_d_prime(signal, channels, pixel_mm, power=ct_power):
    """The exact d' of the Hotelling observer on these channels."""
    spectra = fft.fft2(channels).reshape(len(channels), -1)
    weights = power(frequencies(len(signal), pixel_mm)).ravel() / (pixel_mm**2 * signal.size)
    mean = np.tensordot(channels, signal)
    return np.sqrt(mean @ np.linalg.solve((spectra * weights @ spectra.conj().T).real, mean))
