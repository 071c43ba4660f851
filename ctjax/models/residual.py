"""The residual denoising network of Huber et al."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from ctjax.models.conv import conv
from ctjax.models.kinds import Denoiser
from ctjax.models.layers import BatchNorm, Conv, Dropout, to_hidden_type

_STEM = 9
_SCALE_HU = 200.0
_MEAN_GAIN = 0.1


class ResidualDenoiser(Denoiser):
    """Estimates the noise in the middle one of three slices, and subtracts it.

    The defaults give the paper's size, 1,131,393 parameters. The paper's text does not spell out the block,
    so it is inferred from a co-author's nearest published network. Untrained, this is the identity.

    Attributes:
        features: Channels of every hidden layer; a multiple of `groups`.
        blocks: Number of residual blocks.
        dropout: Fraction dropped before each block's last convolution, in training.
        groups: Groups of each block's second convolution.
        dtype: Type of the hidden layers, "float32" or "bfloat16". Weights and HU stay float32.
    """

    features: int = 128
    blocks: int = 6
    dropout: float = 0.2
    groups: int = 8
    dtype: str = "float32"

    @property
    def reach(self) -> int:
        return _STEM // 2 + 2 * self.blocks + 1

    @nn.compact
    def __call__(self, slices_hu: jax.Array, *, train: bool = False) -> jax.Array:
        """(batch, row, col, 3 adjacent slices) in HU -> (batch, row, col, 1) in HU."""
        self.check(slices_hu)
        if min(self.features, self.groups) < 1 or self.features % self.groups:
            raise ValueError(f"features ({self.features}) must be a multiple of groups ({self.groups})")
        if not 0 <= self.blocks <= 1000:
            raise ValueError(f"the denoiser has 0 to 1000 blocks, not {self.blocks}")
        x = _Stem(self.features, name="stem")(to_hidden_type(slices_hu / _SCALE_HU, self.dtype))
        for i in range(self.blocks):
            x = _Block(self.groups, self.dropout, name=f"block{i}")(x, train=train)
        noise = Conv(1, 3, kernel_init=nn.initializers.zeros, name="head")(x)
        return slices_hu[..., 1:2] - _SCALE_HU * noise.astype(jnp.float32)


class _Stem(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (_STEM, _STEM, 3, self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        # Local brightness dwarfs the noise, and a kernel's mean responds to it. With the mean scaled down
        # every kernel can still be learned, and the noise is found in fewer steps.
        kernel -= (1 - _MEAN_GAIN) * kernel.mean((0, 1, 2), keepdims=True)
        # Mirrored, because zeros would put a wall of water round the image.
        edge = _STEM // 2
        x = jnp.pad(x, ((0, 0), (edge, edge), (edge, edge), (0, 0)), mode="reflect")
        y = conv(x, kernel.astype(x.dtype))[:, edge:-edge, edge:-edge]
        return y + bias.astype(y.dtype)[None, None, None]


class _Block(nn.Module):
    groups: int
    dropout: float

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        features = x.shape[-1]
        y = Conv(features, 3, use_bias=False, name="conv1")(x)
        y = nn.relu(BatchNorm(input_bias=True, name="norm1")(y, train=train))
        y = Conv(features, 3, groups=self.groups, use_bias=False, name="conv2")(y)
        y = nn.relu(BatchNorm(input_bias=True, name="norm2")(y, train=train))
        y = Dropout(self.dropout)(y, train=train)
        return x + Conv(features, 1, kernel_init=nn.initializers.zeros, name="conv3")(y)
