"""The networks, as pure Linen modules."""

from ctjax.models.blind import BlindDenoiser
from ctjax.models.denoiser import ResidualDenoiser
from ctjax.models.densenet import DenseNet121
from ctjax.models.layers import BatchNorm, Conv, Dropout
from ctjax.models.learned_fbp import LearnedFBP
from ctjax.models.replicas import BATCH_AXIS

__all__ = [
    "BATCH_AXIS",
    "BatchNorm",
    "BlindDenoiser",
    "Conv",
    "DenseNet121",
    "Dropout",
    "LearnedFBP",
    "ResidualDenoiser",
]
