"""The networks, as pure Linen modules."""

from ctjax.models.denoiser import ResidualDenoiser
from ctjax.models.layers import BATCH_AXIS, BatchNorm, Dropout

__all__ = ["BATCH_AXIS", "BatchNorm", "Dropout", "ResidualDenoiser"]
