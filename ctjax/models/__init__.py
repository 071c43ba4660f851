"""The networks, as pure Linen modules."""

from ctjax.models.denoiser import ResidualDenoiser
from ctjax.models.densenet import DenseNet121
from ctjax.models.layers import BATCH_AXIS, BatchNorm, Conv, Dropout
from ctjax.models.learned_fbp import LearnedFBP

__all__ = ["BATCH_AXIS", "BatchNorm", "Conv", "DenseNet121", "Dropout", "LearnedFBP", "ResidualDenoiser"]
