"""Each CPU rewrite of the convolution beside plain `lax.conv`: python -m tests.benchmarks.convolutions"""

import functools

import jax
import numpy as np

from ctjax.models.conv import conv, plain
from tests.benchmarks.timing import seconds

# name: input, kernel, stride, and whether training needs the input's gradient
LAYERS = {
    "1 x 1": ((20, 64, 64, 16), (1, 1, 16, 16), 1, True),
    "one output": ((20, 64, 64, 16), (3, 3, 16, 1), 1, True),
    "narrow, first layer": ((20, 72, 72, 3), (9, 9, 3, 16), 1, False),
    "narrow": ((20, 64, 64, 16), (3, 3, 16, 16), 1, True),
    "im2col": ((32, 64, 64, 8), (7, 7, 8, 64), 2, False),
    "strided": ((32, 64, 64, 8), (7, 7, 8, 64), 2, True),
    "groups": ((2, 64, 64, 16), (3, 3, 2, 16), 1, True),
    "Winograd": ((8, 64, 64, 128), (3, 3, 128, 128), 1, True),
    "3-D": ((16, 4, 16, 16, 48), (3, 3, 3, 48, 12), 1, True),
    "3-D, strided": ((1, 16, 64, 64, 4), (7, 7, 7, 4, 16), 2, True),
}


def layer(method, x_shape, kernel_shape, stride, needs_input):
    """A function that gives the layer's value and gradients."""

    @jax.jit
    def both(x, kernel):
        y, pullback = jax.vjp(functools.partial(method, stride=stride), x, kernel)
        return y, pullback(y)[not needs_input :]

    arrays = (np.random.default_rng(0).random(shape, np.float32) for shape in (x_shape, kernel_shape))
    function = functools.partial(both, *map(jax.device_put, arrays))
    jax.block_until_ready(function())
    return function


def main():
    for name, case in LAYERS.items():
        plain_s, ours_s = seconds(layer(plain, *case), layer(conv, *case), rounds=3, at_least_s=0.3)
        print(
            f"{name:20}lax.conv {1e3 * plain_s:7.1f} ms, ours {1e3 * ours_s:6.1f} ms, {plain_s / ours_s:.1f}x"
        )


if __name__ == "__main__":
    main()
