import jax
import numpy as np


def random_variables(network, shape, seed=0):
    """Weights with no zeros or ones to hide a fault behind, made without compiling anything."""
    rng = np.random.default_rng(seed)

    def draw(path, like):
        if like.ndim > 1:
            return rng.normal(0, np.prod(like.shape[:-1]) ** -0.5, like.shape).astype(np.float32)
        positive = path[-1].key in ("scale", "var")
        return rng.uniform(*((0.5, 1.5) if positive else (-0.2, 0.2)), like.shape).astype(np.float32)

    example = jax.ShapeDtypeStruct(shape, np.float32)
    return jax.tree.map_with_path(draw, jax.eval_shape(network.init, jax.random.key(0), example))
