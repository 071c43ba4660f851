"""Trains a denoiser across protocols, as the shipped one was, or fine-tunes that one."""

from ctjax.studies.robust.study import choose, conduct

__all__ = ["choose", "conduct"]
