"""Joined processes act as one: the first decides and writes, and the others follow it."""

import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all

_ERRORS = {"ValueError": ValueError, "OSError": OSError}


def on_first_host(function: Callable[[], Any]) -> Any:
    """Calls `function` in process 0 alone. Every process must call this.

    Each gets its result, which JSON must be able to hold, or its ValueError or OSError, so none waits for a
    process that has stopped.
    """
    if jax.process_count() == 1:
        return function()
    if jax.process_index() > 0:
        error, result = _tell(None)
        if error:
            raise _ERRORS[error](result)
        return result
    try:
        result = function()
    except (ValueError, OSError) as error:
        _tell(["OSError" if isinstance(error, OSError) else "ValueError", str(error)])
        raise
    return _tell([None, result])[1]


def _tell(message: Any) -> Any:
    text = np.frombuffer(json.dumps(message).encode(), np.uint8)
    size = int(broadcast_one_to_all(np.int32(len(text))))
    room = 1 << size.bit_length()  # few shapes, so few compilations
    return json.loads(broadcast_one_to_all(np.resize(text, room))[:size].tobytes())
