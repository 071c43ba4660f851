"""Huber's study: how a denoiser fares as the protocol moves away from the one it was trained at."""

from ctjax.studies.denoising.settings import Setting, one_at_a_time
from ctjax.studies.denoising.study import choose, conduct
from ctjax.studies.denoising.sweeping import sweep

__all__ = ["Setting", "choose", "conduct", "one_at_a_time", "sweep"]
