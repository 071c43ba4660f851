"""Checks on labels and scores, one of each a case, that the classification metrics share."""

import numpy as np
from numpy.typing import ArrayLike


def as_scores(scores: ArrayLike, name: str = "scores", *, like: np.ndarray | None = None) -> np.ndarray:
    """(case,) finite floats, as many as `like` has."""
    try:
        values = np.asarray(scores, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers, one a case.") from error
    if values.ndim != 1 or not values.size:
        raise ValueError(f"{name} must hold one number a case and not be empty; its shape is {values.shape}.")
    if like is not None and len(values) != len(like):
        raise ValueError(
            f"{name} has {len(values)} cases where {len(like)} are expected; give the same cases."
        )
    if not np.isfinite(values).all():
        raise ValueError(f"{name} holds NaN or infinite values; check what produced it.")
    return values


def as_binary(flags: ArrayLike, name: str = "labels", *, like: np.ndarray | None = None) -> np.ndarray:
    """(case,) booleans from booleans, or from 0 and 1."""
    values = as_scores(flags, name, like=like)
    other = values[(values != 0) & (values != 1)]
    if other.size:
        raise ValueError(f"{name} must be 0 or 1, or boolean, but holds {other[0]:g}.")
    return values == 1


def as_two_classes(labels: ArrayLike) -> np.ndarray:
    positive = as_binary(labels)
    if positive.all() or not positive.any():
        raise ValueError(
            f"The labels hold only one class: all {len(positive)} are {positive[0]:d}. "
            "A ROC analysis needs both positive and negative cases."
        )
    return positive


def check_fraction(**values: float) -> None:
    for name, value in values.items():
        if np.ndim(value) != 0 or not 0 < value < 1:
            raise ValueError(f"{name} must be one number above 0 and below 1, not {value!r}.")
