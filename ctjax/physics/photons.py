"""How many photons a reading has, and how noisy that makes it. It runs on NumPy's arrays and on JAX's."""

from ctjax.physics.arrays import Array, namespace

PHOTONS = 1.65e5  # CatSim's default, a reading on the central ray in air
ELECTRONIC_VARIANCE = 70.0  # photons squared a reading; chosen on real quarter-dose scans
MODULATION = 0.5  # the power of the attenuation that gives least noise for a total tube output
MAX_VARIANCE = 4.0  # a starved ray is clipped by the scanner, not infinitely noisy


def bowtie_mm(gamma_rad: Array) -> Array:
    """The aluminium at each fan angle: a smooth curve through the thickness of CatSim's large bowtie."""
    return 36 - 33.5 * namespace(gamma_rad).exp(-((abs(gamma_rad) / 0.26) ** 3.5))


def bowtie(gamma_rad: Array) -> Array:
    """The share of the central ray's photons that `bowtie_mm` lets through at 120 kVp, as it hardens them."""
    extra_mm = bowtie_mm(gamma_rad) - bowtie_mm(0.0)
    return namespace(gamma_rad).exp(-extra_mm * (0.0825 - 0.0003 * extra_mm))


def flux(sinogram: Array, profile: Array, modulation: Array = MODULATION) -> Array:
    """(..., view, channel): photons in air, 1 on the central ray on average, behind the bowtie's `profile`.

    The tube current follows each view's attenuation near the centre to the power `modulation`.
    """
    xp = namespace(sinogram, profile, modulation)
    profile = xp.broadcast_to(profile, sinogram.shape)
    central = (sinogram * profile**4).sum(-1, keepdims=True) / (profile**4).sum(-1, keepdims=True)
    current = xp.exp(modulation * (central - central.max(-2, keepdims=True)))
    return current / current.mean(-2, keepdims=True) * profile


def variance(inverse: Array, electronic_variance: Array = ELECTRONIC_VARIANCE) -> Array:
    """Of a line integral that was measured with 1 / `inverse` photons."""
    return namespace(inverse).minimum(inverse * (1 + electronic_variance * inverse), MAX_VARIANCE)


def inserted_variance(inverse: Array, dose: Array, electronic_variance: Array = ELECTRONIC_VARIANCE) -> Array:
    """What the fraction `dose` of those photons has on top of `variance` (Yu et al. 2012)."""
    added = (1 - dose) / dose * inverse * (1 + (1 + dose) / dose * electronic_variance * inverse)
    return namespace(added).minimum(added, MAX_VARIANCE)


def root(variance: Array) -> Array:
    """The square root, whose gradient at zero is zero and not NaN."""
    xp = namespace(variance)
    return xp.sqrt(xp.maximum(variance, 1e-30)) * (variance > 0)
