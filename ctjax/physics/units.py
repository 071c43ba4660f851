"""Hounsfield units and attenuation."""

from typing import Any

MU_WATER = 0.0192  # 1/mm, at the effective energy of a 120 kVp beam


def hu_to_mu(hu: Any) -> Any:
    """Attenuation in 1/mm."""
    return (hu + 1000.0) * (MU_WATER / 1000)


def mu_to_hu(mu: Any) -> Any:
    return mu * (1000 / MU_WATER) - 1000.0
