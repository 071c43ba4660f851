"""A small PyTorch network that finds lung, as a function and as a command: python lungs.py WEIGHTS IN OUT"""

import sys

import nibabel
import numpy as np
import torch

torch.set_num_threads(1)  # its threads spin, which starves the sweep beside it


def network():
    layers = [torch.nn.Conv2d(1, 6, 3, padding=1), torch.nn.ReLU(), torch.nn.Conv2d(6, 6, 3, padding=1)]
    return torch.nn.Sequential(*layers, torch.nn.ReLU(), torch.nn.Conv2d(6, 1, 1))


def logits(net, hu):
    return net(torch.as_tensor(hu, dtype=torch.float32)[:, None] / 200 + 3.5)[:, 0]


def trained(hu):
    """On patches of one scan, to tell what is between -930 and -500 HU once it is smoothed."""
    torch.manual_seed(0)
    net, rng = network(), np.random.default_rng(0)
    smooth = torch.nn.functional.avg_pool2d(torch.as_tensor(hu), 5, 1, 2)
    target, optimizer = ((smooth > -930) & (smooth < -500)).float(), torch.optim.Adam(net.parameters(), 0.01)
    for row, col in rng.integers(60, 380, (400, 2)):
        patch = np.s_[:, row : row + 48, col : col + 48]
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits(net, hu[patch]), target[patch]).backward()
        optimizer.step()
    return net


if __name__ == "__main__":
    net, image = network(), nibabel.load(sys.argv[2])
    net.load_state_dict(torch.load(sys.argv[1]))
    with torch.no_grad():
        mask = logits(net, image.get_fdata().T) > 0
    nibabel.save(nibabel.Nifti1Image(mask.numpy().T.astype(np.uint8), image.affine), sys.argv[3])
