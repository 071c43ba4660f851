import collections
import re
import types

import jax
import numpy as np
import optax
import pytest

from ctjax.models import DenseNet121, ResidualDenoiser
from ctjax.training import State, devices_for, make_step, replicate, shard
from tests.models.weights import random_variables

RNG = np.random.default_rng(0)
DENOISING = (
    ResidualDenoiser(8, 1),
    optax.squared_error,
    (RNG.normal(0, 50, (8, 10, 10, 3)).astype(np.float32), np.zeros((8, 10, 10, 1), np.float32)),
)
TRIAGE = (
    DenseNet121(2, (1, 1), 4, 8, dropout=0.2),
    optax.softmax_cross_entropy_with_integer_labels,
    (RNG.normal(size=(8, 5, 12, 12, 1)).astype(np.float32), np.arange(8) % 2),
)


def prepare(network, loss_fn, batch, *, devices=1, accumulate=1):
    """Plain gradient descent at a rate of one, so that a step changes the weights by their gradient."""
    variables, optimizer = random_variables(network, batch[0].shape), optax.sgd(1.0)
    params, devices = variables["params"], jax.devices("cpu")[:devices]
    state = State(np.int32(0), params, variables["batch_stats"], optimizer.init(params), np.float32(1))
    arguments = *replicate((state, jax.random.key(0)), devices), shard(batch, devices, accumulate=accumulate)
    return make_step(network, loss_fn, optimizer, devices), arguments, variables


def gradients(*task, **options):
    step, arguments, variables = prepare(*task, **options)
    state, loss = jax.device_get(step(*arguments))
    return loss, jax.tree.map(np.subtract, variables["params"], state.params), state.batch_stats


def assert_close(got, wanted):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-3 * np.abs(b).max() + 1e-6)


@pytest.mark.parametrize(("task", "accumulate"), [(DENOISING, 1), (DENOISING, 2), (TRIAGE, 1)])
def test_four_devices_give_the_gradients_of_one(task, accumulate):
    assert_close(*(gradients(*task, devices=n, accumulate=accumulate) for n in (4, 1)))


def test_accumulation_gives_the_mean_gradient_of_its_parts():
    network, (inputs, targets) = ResidualDenoiser(8, 1, dropout=0.0), DENOISING[2]
    variables = random_variables(network, inputs.shape)

    def loss(params):
        stats, total = variables["batch_stats"], 0
        for x, y in zip(np.split(inputs, 2), np.split(targets, 2), strict=True):
            output, changed = network.apply(
                {"params": params, "batch_stats": stats}, x, train=True, mutable=["batch_stats"]
            )
            stats, total = changed["batch_stats"], total + ((output - y) ** 2).mean() / 2
        return total, stats

    with jax.default_device(jax.devices("cpu")[0]):
        (value, stats), grads = jax.jit(jax.value_and_grad(loss, has_aux=True))(variables["params"])
    got = gradients(network, optax.squared_error, (inputs, targets), devices=2, accumulate=2)
    assert_close(got, (value, grads, stats))


def test_each_step_drops_other_values():
    step, (state, key, batch), _ = prepare(*DENOISING)
    state, first = step(state.replace(rate_scale=state.rate_scale * 0), key, batch)
    assert first != step(state, key, batch)[1]


@pytest.mark.parametrize(
    ("network", "task", "shape", "layers"),
    [
        (ResidualDenoiser(), DENOISING, (8, 64, 64, 3), 20),
        (ResidualDenoiser(64, 1, dtype="bfloat16"), DENOISING, (8, 64, 64, 3), 5),
        (DenseNet121(blocks=(2, 2)), TRIAGE, (8, 16, 64, 64, 1), 10),
        pytest.param(DenseNet121(), TRIAGE, (8, 32, 128, 128, 4), 120, marks=pytest.mark.slow),
    ],
)
def test_steps_lower_for_cuda_as_plain_convolutions(network, task, shape, layers):
    inputs = np.zeros(shape, np.float32)
    targets = inputs[..., :1] if task is DENOISING else task[2][1]
    step, arguments, _ = prepare(network, task[1], (inputs, targets), devices=4)
    module = jax.jit(step).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    counts = collections.Counter(re.findall(r"stablehlo\.(\w+)", module))
    # Each layer has its value and two gradients, but the first has no use for its input's.
    assert counts["convolution"] == 3 * layers - 1
    assert counts["all_reduce"] > 0


@pytest.mark.parametrize(
    ("examples", "hosts", "each", "used"),
    [(20, 1, 8, 5), (20, 1, 4, 4), (7, 1, 4, 1), (2, 1, 8, 2), (20, 2, 4, 2)],
)
def test_any_batch_finds_devices(examples, hosts, each, used):
    devices = [types.SimpleNamespace(process_index=i // each) for i in range(hosts * each)]
    chosen = collections.Counter(device.process_index for device in devices_for(examples, devices))
    assert chosen == dict.fromkeys(range(hosts), used)


def test_hosts_must_share_the_batch():
    with pytest.raises(ValueError, match="3 hosts"):
        devices_for(20, [types.SimpleNamespace(process_index=i) for i in range(3)])
