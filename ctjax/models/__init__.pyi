from .blind import BlindDenoiser
from .densenet import DenseNet121
from .kinds import Denoiser
from .layers import BatchNorm, Conv, Dropout
from .learned_fbp import LearnedFBP
from .replicas import BATCH_AXIS
from .residual import ResidualDenoiser

__all__ = [
    "BATCH_AXIS",
    "BatchNorm",
    "BlindDenoiser",
    "Conv",
    "Denoiser",
    "DenseNet121",
    "Dropout",
    "LearnedFBP",
    "ResidualDenoiser",
]
