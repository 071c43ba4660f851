"""A learning rate that follows the validation history."""

import math

from ctjax.training.checkpoints import History


def cut_on_plateau(
    history: History, *, metric: str = "loss", patience: int = 10, factor: float = 0.1
) -> float:
    """`factor` to the power of how often `patience` validations in a row brought no lower `metric`.

    For `train`'s `rate_scale`. It is a function of the history alone, so a resumed run needs no more state.
    Optax's `reduce_on_plateau` would need the validation loss inside the step, and its state in checkpoints.
    """
    scale, lowest, waited = 1.0, math.inf, 0
    for row in history:
        waited = 0 if row[metric] < lowest else waited + 1
        lowest = min(lowest, row[metric])
        if waited == patience:
            scale, waited = scale * factor, 0
    return scale
