"""Time both networks beside PyTorch, on a GPU if there is one: python -m tests.benchmarks.networks

Both sides start each call from arrays on the host and end it with a result on the host, on one device, with
the same weights. Their calls alternate, so that a busy machine slows both.
"""

import argparse
import dataclasses
import itertools

import jax
import numpy as np
import optax
import torch

from ctjax import training
from ctjax.inference import Model, predict
from ctjax.models import DenseNet121, ResidualDenoiser
from tests.benchmarks.timing import seconds
from tests.models import twins

# name: network, shape for training, shape for inference, target ratio in float32 on a CPU
CASES = {
    "huber": (ResidualDenoiser(), (20, 64, 64, 3), (2, 512, 512, 3), 2.5),
    "huber-stack": (ResidualDenoiser(), (20, 64, 64, 3), (6, 512, 512, 3), 2.5),
    "huber-odd": (ResidualDenoiser(96, 4), (13, 75, 75, 3), (3, 333, 401, 3), None),
    "huber-64": (ResidualDenoiser(64, 4), (20, 64, 64, 3), (2, 512, 512, 3), None),
    "huber-32": (ResidualDenoiser(32, 3, 0.0), (20, 64, 64, 3), (4, 512, 512, 3), 1.2),
    "huber-16": (ResidualDenoiser(16, 2), (20, 64, 64, 3), (4, 512, 512, 3), 1.2),
    "densenet": (DenseNet121(), (4, 32, 128, 128, 1), (4, 32, 128, 128, 1), 1.5),
    "densenet-16": (DenseNet121(), (16, 32, 128, 128, 1), (16, 32, 128, 128, 1), 1.5),
    "densenet-odd": (DenseNet121(), (3, 37, 150, 106, 4), (6, 37, 150, 106, 4), None),
    "densenet-small": (DenseNet121(2, (2, 4), 12, 16), (16, 16, 64, 64, 4), (32, 16, 64, 64, 4), 1.2),
}
# Hooper's batch of 16 passes through the network in parts, with the gradients accumulated.
PARTS = {"densenet-16": 4}
SMALL_CASES = {
    "huber": (ResidualDenoiser(16, 1), (2, 16, 16, 3), (2, 24, 24, 3), None),
    "densenet": (DenseNet121(2, (1, 1), 4, 8), (2, 8, 16, 16, 1), (2, 8, 16, 16, 1), None),
}


@dataclasses.dataclass
class Pair:
    """One network on both sides."""

    network: object
    twin: torch.nn.Module
    variables: dict
    device: str

    @property
    def denoises(self):
        return isinstance(self.network, ResidualDenoiser)

    def autocast(self):
        return torch.autocast(self.device, torch.bfloat16, enabled=self.network.dtype == "bfloat16")


def make_pair(network, channels, device):
    torch.manual_seed(0)
    if isinstance(network, ResidualDenoiser):
        twin, convert, layout = twins.Denoiser(network), twins.denoiser_variables, torch.channels_last
    else:
        twin, convert, layout = (
            twins.densenet(network, channels),
            twins.densenet_variables,
            torch.channels_last_3d,
        )
    variables = convert(twin)
    return Pair(network, twin.to(device, memory_format=layout), variables, device)


def training_steps(pair, inputs, parts):
    """One Adam step of ours, and one of PyTorch's."""
    if pair.denoises:
        targets, loss_fn, torch_loss = inputs[..., 1:2] / 2, optax.squared_error, torch.nn.MSELoss()
    else:
        targets = np.arange(len(inputs)) % 2
        loss_fn, torch_loss = optax.softmax_cross_entropy_with_integer_labels, torch.nn.CrossEntropyLoss()
    optimizer, devices = optax.adam(1e-4), jax.local_devices()[:1]
    step = training.make_step(pair.network, loss_fn, optimizer, devices)
    params, batch_stats = pair.variables["params"], pair.variables["batch_stats"]
    state = training.State(np.int32(0), params, batch_stats, jax.jit(optimizer.init)(params), np.float32(1))
    state, key = training.replicate((state, jax.random.key(0)), devices)
    torch_optimizer = torch.optim.Adam(pair.twin.train().parameters(), 1e-4, fused=True)
    torch_targets = twins.channels_first(targets) if pair.denoises else torch.from_numpy(targets)

    def ours():
        nonlocal state
        state, loss = step(state, key, training.shard((inputs, targets), devices, accumulate=parts))
        return float(jax.block_until_ready((state, loss))[1])

    def theirs():
        torch_optimizer.zero_grad()
        total = 0
        for x, y in zip(twins.channels_first(inputs).chunk(parts), torch_targets.chunk(parts), strict=True):
            with pair.autocast():
                loss = torch_loss(pair.twin(x.to(pair.device)), y.to(pair.device)) / parts
            loss.backward()
            total += loss.detach()
        torch_optimizer.step()
        return total.item()  # Waits for everything queued before it, the update included.

    return ours, theirs


def inferences(pair, inputs, parts):
    """Slices one at a time, as `denoise` sends them; scans in `parts`."""
    model, batch_size = Model(pair.network, pair.variables), 1 if pair.denoises else len(inputs) // parts
    pair.twin.eval()

    def theirs():
        with torch.inference_mode(), pair.autocast():
            outputs = [pair.twin(x.to(pair.device)) for x in twins.channels_first(inputs).split(batch_size)]
            return torch.cat(outputs).float().movedim(1, -1).cpu().numpy()

    return lambda: predict(
        inputs, model=model, batch_size=batch_size, devices=jax.local_devices()[:1]
    ), theirs


def compare(ours, theirs, *, rounds, at_least_s):
    """Median times, over at least `rounds` calls and `at_least_s`; and how far the first results differ."""
    first = []
    first_s, result, wanted = seconds(lambda: first.append(ours())), first[0], theirs()
    ours_s, torch_s = seconds(ours, theirs, rounds=rounds, at_least_s=at_least_s)
    difference = float(np.linalg.norm(result - wanted) / np.linalg.norm(wanted))
    return {"first_s": first_s, "ctjax_s": ours_s, "torch_s": torch_s, "difference": difference}


def describe(row):
    ratio = row["torch_s"] / row["ctjax_s"]
    verdict = (
        f" (target {row['target']}x: {'met' if ratio >= row['target'] else 'MISSED'})"
        if row["target"]
        else ""
    )
    return (
        f"{row['case']:15}{row['task']:10}{row['dtype']:9}{row['shape']!s:22}"
        f"ctjax {1e3 * row['ctjax_s']:8.1f} ms, PyTorch {1e3 * row['torch_s']:8.1f} ms, "
        f"{ratio:.2f}x{verdict}; first call {row['first_s']:.1f} s; "
        f"results differ by {row['difference']:.0e}"
    )


def parse(argv):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="rehearse on tiny networks")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["huber", "densenet"])
    parser.add_argument(
        "--tasks", nargs="+", choices=["inference", "training"], default=["inference", "training"]
    )
    parser.add_argument(
        "--dtypes", nargs="+", choices=["float32", "bfloat16"], default=["float32", "bfloat16"]
    )
    parser.add_argument("--rounds", type=int, default=5)
    return parser.parse_args(argv)


def main(argv=None):
    """Prints a line for each measurement, and returns them as dicts."""
    args = parse(argv)
    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("JAX has a GPU and PyTorch has none: install PyTorch's CUDA build")
    torch.backends.cudnn.benchmark = True
    print(f"jax {jax.__version__} and torch {torch.__version__} on {jax.local_devices()[0].device_kind}")
    cases, rows = SMALL_CASES if args.small else {name: CASES[name] for name in args.cases}, []
    for name, dtype, task in itertools.product(cases, args.dtypes, args.tasks):
        network, train_shape, inference_shape, target = cases[name]
        shape, calls = (train_shape, training_steps) if task == "training" else (inference_shape, inferences)
        pair = make_pair(network.clone(dtype=dtype), shape[-1], device)
        inputs = np.random.default_rng(0).standard_normal(shape, np.float32) * (100 if pair.denoises else 1)
        row = {"case": name, "task": task, "dtype": dtype, "shape": shape}
        row["target"] = target if (device, dtype) == ("cpu", "float32") else None
        rows.append(
            row
            | compare(
                *calls(pair, inputs, PARTS.get(name, 1)),
                rounds=args.rounds,
                at_least_s=0 if args.small else 3,
            )
        )
        print(describe(rows[-1]), flush=True)
    return rows


if __name__ == "__main__":
    main()
