import functools
import json
import resource
import shutil

import chex
import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

from ctjax.inference import Model, predict
from ctjax.models import BatchNorm, Dropout, ResidualDenoiser
from ctjax.training import cut_on_plateau, identity, train


class Tiny(nn.Module):
    width: int = 4
    dropout: float = 0.2

    @nn.compact
    def __call__(self, x, *, train):
        x = BatchNorm()(nn.Dense(self.width, use_bias=False)(x), train=train)
        return nn.Dense(1)(Dropout(self.dropout)(x, train=train))


class Constant(nn.Module):
    """Has no statistics and draws no keys."""

    @nn.compact
    def __call__(self, x, *, train):
        return self.param("value", nn.initializers.zeros, ()) + 0 * x


def line(step):
    x = np.random.default_rng(step).standard_normal((20, 3), np.float32)
    return x, x[:, :1] - x[:, 1:2]


def run(workdir, *, model=None, loss_fn=optax.squared_error, batch_fn=line, optimizer=None, **options):
    options = {"key": jax.random.key(0), "steps": 6, "validate_every": 2, "progress_bar": False} | options
    optimizer = optimizer or optax.adam(optax.linear_schedule(0.1, 0.01, 6))
    return train(model or Tiny(), loss_fn, batch_fn, optimizer, workdir=workdir, **options)


def count_up(workdir, scores, **options):
    """A run whose only weight rises by the learning rate's scale at each step, with validation scripted."""
    scores = list(scores)
    return run(
        workdir,
        model=Constant(),
        loss_fn=lambda outputs, _: -outputs,
        optimizer=optax.sgd(1.0),
        validate=lambda _: {"loss": scores.pop(0)},
        **options,
    )


def weight(variables):
    return round(float(variables["params"]["value"]), 3)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("finished")
    return workdir, run(workdir)


def test_the_denoiser_learns(tmp_path):
    def noisy(step):
        rng = np.random.default_rng(step)
        clean, noise = rng.uniform(-100, 100, (20, 1, 1, 1)), rng.normal(0, 20, (20, 12, 12, 3))
        return np.float32(clean + noise), np.float32(clean + 0 * noise[..., :1])

    def validate(variables):
        inputs, targets = noisy(10**6)
        return {"loss": np.std(predict(inputs, model=Model(network, variables)) - targets) / 20}

    network = ResidualDenoiser(8, 1)
    options = {"optimizer": optax.adam(3e-3), "steps": 100, "validate_every": 50}
    progress = run(tmp_path, model=network, batch_fn=noisy, validate=validate, **options)
    assert progress.history[-1]["loss"] < 0.4


def test_an_interrupted_run_resumes_exactly(tmp_path, finished):
    def interrupted(step):
        if step == 3:
            raise KeyboardInterrupt
        return line(step)

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, batch_fn=interrupted)
    asked = []
    resumed = run(tmp_path, batch_fn=lambda step: asked.append(step) or line(step))
    assert asked == [0, 0, 1, 2, 3, 4, 5]  # its shape, the check of the data so far, and the rest
    chex.assert_trees_all_equal(resumed.state, finished[1].state)
    assert resumed.history == finished[1].history


def test_a_checkpoint_from_four_devices_resumes_on_one(tmp_path, finished):
    run(tmp_path, steps=4)
    chex.assert_trees_all_close(run(tmp_path, devices=jax.devices()[:1]).last, finished[1].last, atol=1e-4)


def test_a_finished_run_is_returned_as_it_was(finished, monkeypatch):
    monkeypatch.chdir(finished[0].parent)
    again = run(finished[0].name)
    chex.assert_trees_all_equal(again.best, again.last, finished[1].last)
    assert [row["step"] for row in again.history] == [2, 4, 6]


@pytest.mark.parametrize(("mode", "best"), [("min", 4), ("max", 2)])
def test_the_best_variables_outlive_later_checkpoints_and_a_resume(tmp_path, mode, best):
    count_up(tmp_path, [3, 1, 1], best_mode=mode)
    progress = count_up(tmp_path, [2], steps=7, best_mode=mode)
    assert (progress.best_step, weight(progress.best), weight(progress.last)) == (best, best, 7)


def test_a_plateau_cuts_the_rate_across_a_resume(tmp_path):
    options = {"validate_every": 1, "rate_scale": functools.partial(cut_on_plateau, patience=2)}
    count_up(tmp_path, [5, 6], steps=2, **options)
    assert weight(count_up(tmp_path, [5, 4], steps=4, **options).last) == 3.1


@pytest.mark.parametrize("seed", range(3))
def test_plateau_matches_pytorch(seed):
    torch = pytest.importorskip("torch")
    optimizer, history = torch.optim.SGD([torch.zeros(1)], lr=1.0), []
    # PyTorch cuts when its patience is exceeded.
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=2, threshold=0)
    for loss in np.random.default_rng(seed).normal(np.linspace(5, 2, 40), 0.5):
        history.append({"loss": loss})
        schedule.step(loss)
        assert cut_on_plateau(history, patience=3, factor=0.5) == optimizer.param_groups[0]["lr"]


@pytest.mark.parametrize("bad_step", [2, 3])
def test_a_nan_loss_stops_the_run_and_loses_no_checkpoint(tmp_path, finished, bad_step):
    def spoiled(step):
        x, y = line(step)
        return x, y * (np.nan if step == bad_step else 1)

    with pytest.raises(ValueError, match=f"loss at step {bad_step + 1} is NaN"):
        run(tmp_path, batch_fn=spoiled)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["2"]
    chex.assert_trees_all_equal(run(tmp_path).last, finished[1].last)


def test_nan_weights_from_a_finite_loss_are_not_saved(tmp_path):
    with pytest.raises(ValueError, match="a weight after step 1 is NaN"):
        run(tmp_path, optimizer=optax.sgd(np.nan), steps=1)
    assert not list((tmp_path / "checkpoints").iterdir())


def test_a_nan_score_does_not_replace_the_best(tmp_path):
    with pytest.raises(ValueError, match="validation loss at step 4 is NaN"):
        count_up(tmp_path, [1, np.nan])
    assert weight(count_up(tmp_path, [], steps=2).best) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": Tiny(5)}, "another model"),
        ({"model": Tiny(dropout=0.3)}, "another model"),
        ({"loss_fn": optax.huber_loss}, "another loss"),
        ({"loss_fn": lambda a, b: 1.00001 * optax.squared_error(a, b), "steps": 8}, "another loss"),
        ({"batch_fn": lambda step: line(step + 1)}, "another set of data"),
        (
            {
                "batch_fn": lambda step: (
                    line(step)[0],
                    line(step)[1] + (step == 5) * np.eye(20, 1, dtype="f"),
                )
            },
            "set of data",
        ),
        (
            {"start": {"batch_stats": {"BatchNorm_0": {"mean": np.ones(4, "f"), "var": np.ones(4, "f")}}}},
            "another start",
        ),
        ({"key": jax.random.key(1)}, "another key"),
        ({"accumulate": 2}, "another accumulate"),
        ({"steps": 4}, "already at step 6"),
        ({"steps": 0}, "steps must be"),
        ({"accumulate": 3}, "batch of 20 cannot be split"),
        ({"best_mode": "highest"}, '"min" or "max"'),
        ({"batch_fn": lambda step: (line(step)[0], np.zeros((19, 1)))}, "equally many"),
        ({"steps": 7, "validate": lambda _: {"auroc": 1}}, "gives only"),
    ],
)
def test_refusals_leave_the_checkpoint_alone(finished, options, message):
    with pytest.raises(ValueError, match=message):
        run(finished[0], **options)
    assert [path.name for path in (finished[0] / "checkpoints").iterdir()] == ["6"]


def test_a_loss_is_known_by_what_it_computes_and_holds(tmp_path):
    def weighted(weights):
        return jax.jit(lambda outputs, targets: np.float32(weights) * (outputs - targets) ** 2)

    run(tmp_path, loss_fn=weighted([1, 2]), steps=1)
    assert run(tmp_path, loss_fn=weighted([1, 2]), steps=1).best_step == 1
    with pytest.raises(ValueError, match="another loss"):
        run(tmp_path, loss_fn=weighted([1, 3]), steps=2)


def test_another_rate_and_data_that_round_differently_resume(tmp_path, finished):
    def rounded(step):
        return jax.tree.map(lambda x: np.nextafter(x, np.float32(9)), line(step))

    shutil.copytree(finished[0], tmp_path, dirs_exist_ok=True)
    optimizer = optax.adam(optax.linear_schedule(0.01, 0, 7))
    assert run(tmp_path, batch_fn=rounded, optimizer=optimizer, steps=7).best_step == 7


def test_other_code_opens_a_run_but_does_not_continue_it(finished, monkeypatch):
    monkeypatch.setattr(identity, "code_version", lambda: "later")
    chex.assert_trees_all_equal(run(finished[0]).last, finished[1].last)
    with pytest.raises(ValueError, match="another version of ctjax"):
        run(finished[0], steps=7)


def test_another_format_is_refused(tmp_path):
    count_up(tmp_path, [1], steps=1)
    record = tmp_path / "checkpoints" / "1" / "run" / "metadata"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": 2}))
    with pytest.raises(ValueError, match="format 2"):
        count_up(tmp_path, [1])


def test_a_damaged_checkpoint_is_named_and_kept(tmp_path):
    count_up(tmp_path, [1], steps=1)
    files = [path for path in (tmp_path / "checkpoints" / "1" / "arrays").rglob("*") if path.is_file()]
    for path in files:
        path.write_bytes(b"")
    with pytest.raises(ValueError, match="cannot read the checkpoint"):
        count_up(tmp_path, [1])
    assert all(path.exists() for path in files)


def test_a_full_disk_is_named_and_loses_no_checkpoint(tmp_path, finished):
    run(tmp_path, steps=2)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk(history):
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
        return 1

    try:
        with pytest.raises(OSError, match="cannot write a checkpoint"):
            run(tmp_path, rate_scale=fill_the_disk, progress_bar=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "checkpoints" / "2").is_dir()
    chex.assert_trees_all_equal(run(tmp_path).last, finished[1].last)


def test_a_second_writer_is_refused(tmp_path):
    with pytest.raises(OSError, match="Another run is using"):
        run(tmp_path, validate=lambda _: run(tmp_path))
