Kernel=object
import jax.numpy as jnp
def kernel_response(k,f): return jnp.ones_like(f) if k=='ramp' else k(f)
