"""Both networks in PyTorch, for the tests and the benchmark."""

import numpy as np
import torch
from flax import traverse_util
from torch import nn
from torchvision.models import DenseNet


class Denoiser(nn.Module):
    """Huber's network, written the usual way."""

    def __init__(self, network):
        super().__init__()
        width = network.features
        self.stem = nn.Conv2d(3, width, 9, padding=4, padding_mode="reflect")
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, padding=1),
                nn.BatchNorm2d(width),
                nn.ReLU(inplace=True),
                nn.Conv2d(width, width, 3, padding=1, groups=network.groups),
                nn.BatchNorm2d(width),
                nn.ReLU(inplace=True),
                nn.Dropout(network.dropout),
                nn.Conv2d(width, width, 1),
            )
            for _ in range(network.blocks)
        )
        self.head = nn.Conv2d(width, 1, 3, padding=1)

    def forward(self, hu):
        x = self.stem(hu / 200)
        for block in self.blocks:
            x = x + block(x)
        return hu[:, 1:2] - 200 * self.head(x).float()


def densenet(network, channels=1):
    """torchvision's DenseNet with each layer in three dimensions, which is also MONAI's."""
    flat = DenseNet(network.growth, network.blocks, network.stem_features, num_classes=network.n_classes)
    flat.features.conv0.in_channels = channels
    for name, layer in list(flat.features.named_modules()):
        if solid := _in_3d(layer):
            flat.features.set_submodule(name, solid)
    return nn.Sequential(flat.features, nn.ReLU(True), nn.AdaptiveAvgPool3d(1), nn.Flatten(), flat.classifier)


def _in_3d(layer):
    match layer:
        case nn.Conv2d(kernel_size=(side, _), stride=(stride, _), padding=(padding, _)):
            solid = nn.Conv3d(layer.in_channels, layer.out_channels, side, stride, padding, bias=False)
            nn.init.kaiming_normal_(solid.weight)
            return solid
        case nn.BatchNorm2d():
            return nn.BatchNorm3d(layer.num_features)
        case nn.MaxPool2d():
            return nn.MaxPool3d(layer.kernel_size, layer.stride, layer.padding)
        case nn.AvgPool2d():
            return nn.AvgPool3d(layer.kernel_size, layer.stride)


def channels_first(array):
    """A view of a channels-last array, so PyTorch sees its channels-last memory format."""
    return torch.from_numpy(np.asarray(array)).movedim(-1, 1)


def denoiser_variables(twin):
    """The twin's weights, under `ResidualDenoiser`'s names."""
    found = _layer("stem", twin.stem) | _layer("head", twin.head)
    kernel = found["params/stem/kernel"]
    found["params/stem/kernel"] = kernel + 9 * kernel.mean((0, 1, 2))  # The stem keeps a tenth of the mean.
    for i, block in enumerate(twin.blocks):
        for name, j in {"conv1": 0, "norm1": 1, "conv2": 3, "norm2": 4, "conv3": 7}.items():
            found |= _layer(f"block{i}/{name}", block[j])
        for j in (1, 2):
            found[f"params/block{i}/norm{j}/input_bias"] = found.pop(f"params/block{i}/conv{j}/bias")
    return traverse_util.unflatten_dict(found, sep="/")


def densenet_variables(twin):
    """The twin's weights, under `DenseNet121`'s names."""
    stem, stem_norm, _, _, *stages = twin[0]
    found = _layer("stem", stem) | _layer("stem_norm", stem_norm) | _layer("head", twin[-1])
    for i, (block, after) in enumerate(zip(stages[::2], stages[1::2], strict=True)):
        for j, layer in enumerate(block.values()):
            for name in ("norm1", "conv1", "norm2", "conv2"):
                found |= _layer(f"block{i}/layer{j}_{name}", getattr(layer, name))
        found |= _layer(f"block{i}/norm", getattr(after, "norm", after))
        found |= _layer(f"transition{i + 1}", after.conv) if hasattr(after, "conv") else {}
    return traverse_util.unflatten_dict(found, sep="/")


def _layer(name, module):
    arrays = {key: value.numpy().copy() for key, value in module.state_dict().items()}
    found = {f"params/{name}/bias": arrays["bias"]} if "bias" in arrays else {}
    if "running_mean" not in arrays:
        return found | {f"params/{name}/kernel": np.moveaxis(arrays["weight"], (0, 1), (-1, -2))}
    statistics = {f"batch_stats/{name}/{key}": arrays[f"running_{key}"] for key in ("mean", "var")}
    return found | statistics | {f"params/{name}/scale": arrays["weight"]}
