"""The same weights give the same outputs and gradients as in PyTorch, where that is installed."""

import jax
import numpy as np
import pytest

from ctjax.models import DenseNet121, ResidualDenoiser

torch = pytest.importorskip("torch")
pytest.importorskip("torchvision")

from tests.benchmarks import networks  # noqa: E402
from tests.models import twins  # noqa: E402


@pytest.fixture(autouse=True)
def exact_and_seeded():
    torch.manual_seed(0)
    with jax.default_matmul_precision("highest"):
        yield


def disturb(twin):
    """Fresh BatchNorm layers are the identity, which would hide a mix-up."""
    for name, values in twin.state_dict().items():
        if values.ndim == 1:
            values.uniform_(*((0.5, 1.5) if name.endswith(("weight", "var")) else (-0.2, 0.2)))
    return twin


def flat(tree):
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)])


def relative_error(got, wanted):
    return np.linalg.norm(flat(got) - flat(wanted)) / np.linalg.norm(flat(wanted))


@pytest.mark.slow
def test_densenet121_gives_torchvisions_logits():
    twin = disturb(twins.densenet(DenseNet121())).eval()
    assert sum(x.numel() for x in twin.parameters()) == 11_244_674  # as in MONAI
    x = np.random.default_rng(0).standard_normal((2, 36, 61, 70, 1), np.float32)
    x[1] *= 30
    wanted = twin(twins.channels_first(x)).detach().numpy()
    assert np.abs(wanted[0] - wanted[1]).max() > 0.01
    np.testing.assert_allclose(
        jax.jit(DenseNet121().apply)(twins.densenet_variables(twin), x), wanted, atol=1e-4
    )


def test_densenet_gives_torchvisions_gradients_in_training():
    network = DenseNet121(2, (2, 2), 4, 8)
    twin = disturb(twins.densenet(network, channels=2))
    variables = twins.densenet_variables(twin)
    x = np.random.default_rng(0).standard_normal((3, 13, 18, 23, 2), np.float32)

    def loss(params):
        logits, _ = network.apply(variables | {"params": params}, x, train=True, mutable=["batch_stats"])
        return (logits**2).sum()

    twin(twins.channels_first(x)).square().sum().backward()
    for parameter in twin.parameters():
        parameter.data = parameter.grad
    got = jax.jit(jax.grad(loss))(variables["params"])
    assert relative_error(got, twins.densenet_variables(twin)["params"]) < 1e-3


@pytest.mark.parametrize("train", [False, True])
def test_denoiser_matches_its_twin(train):
    network = ResidualDenoiser(48, 2, dropout=0.0)
    twin = disturb(twins.Denoiser(network)).train(train)
    x = 100 * np.random.default_rng(0).standard_normal((2, 37, 42, 3), np.float32)
    apply = jax.jit(lambda variables: network.apply(variables, x, train=train, mutable=["batch_stats"]))
    got, changed = apply(twins.denoiser_variables(twin))
    assert relative_error(got, twin(twins.channels_first(x)).detach().movedim(1, -1).numpy()) < 1e-5
    assert relative_error(changed, twins.denoiser_variables(twin)["batch_stats"]) < 1e-4


@pytest.mark.slow
def test_the_benchmark_compares_like_with_like():
    rows = networks.main(["--small", "--rounds", "1"])
    assert len(rows) == 8
    assert all(row["difference"] < 0.05 for row in rows if row["task"] == "inference")
