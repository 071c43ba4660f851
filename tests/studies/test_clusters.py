"""A run that is split, spread, killed or starved of disk gives what a plain run gives."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from ctjax.cli import main
from ctjax.data import read_csv
from ctjax.inference import load_model

LAUNCH = Path(__file__).parents[2] / "launch"
TINY = {
    "arms": "windows",
    "seeds": 2,
    "data.train_heads": 16,
    "data.validation_heads": 7,
    "data.test_heads": 13,  # which no count of devices divides
    "data.error_heads": 1,
    "frame.n_slices": 4,
    "frame.slice_mm": 30,
    "frame.matrix": 32,
    "frame.size": 16,
    "model.blocks": 1,
    "model.growth": 2,
    "model.stem_features": 4,
    "train.epochs": 6,
    "train.batch_size": 8,
    "stress.dose": "",
    "stress.every_nth_view": "",
}
FIELDS = [f"--config.{name}={value}" for name, value in TINY.items()]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path_factory.mktemp("jax"))}
    return cache | os.environ | {"PATH": path, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}


def command(workdir):
    return ["ctjax", "run", "triage:quick", "--workdir", str(workdir), *FIELDS]


@pytest.fixture(scope="module")
def plain(tmp_path_factory, environment):
    workdir = tmp_path_factory.mktemp("plain")
    subprocess.run(command(workdir), env=environment, check=True)
    return workdir


def logits(workdir):
    rows = [row for row in read_csv(workdir / "predictions" / "windows.csv") if row["split"] == "test"]
    assert len(rows) == len({(row["study"], row["seed"]) for row in rows}) == 2 * 13
    return [float(row["logit"]) for row in rows]


@pytest.mark.slow
def test_two_processes_of_two_devices_give_the_result_of_one(plain, tmp_path, environment):
    launch = [LAUNCH / "processes.sh", "2", "triage:quick", tmp_path, *FIELDS]
    subprocess.run(launch, env=environment | {"JAX_NUM_CPU_DEVICES": "2"}, check=True, timeout=600)
    np.testing.assert_allclose(logits(tmp_path), logits(plain), atol=0.01)  # Adam magnifies rounding


@pytest.mark.slow
def test_joined_processes_that_round_differently_save_one_model(tmp_path, environment):
    with socket.create_server(("127.0.0.1", 0)) as free:
        joined = ["--stage", "train", "--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--process"]
    code = (
        "import sys; from ctjax.cli import main; from ctjax.studies.triage import learning;"
        "maps = learning._maps; learning._maps = lambda *a: maps(*a) + 100 * int(sys.argv[-1][0]);"
        "sys.exit(main(sys.argv[1:]))"
    )
    words = [sys.executable, "-c", code, *command(tmp_path)[1:], "--config.seeds=1", *joined]
    hosts = [subprocess.Popen([*words, f"{i}/2"], env=environment) for i in range(2)]
    try:
        assert [host.wait(600) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    assert abs(load_model(tmp_path / "models" / "windows-seed-0").settings["threshold"]) < 50


@pytest.mark.slow
def test_a_run_that_is_killed_again_and_again_ends_the_same(plain, tmp_path, environment):
    rng = np.random.default_rng(0)
    for sign in (
        "cache/*/*",
        "checkpoints/*/.training",
        "checkpoints/*/checkpoints/*tmp*",
        "models/*",
        "run.json",
    ):
        with subprocess.Popen(command(tmp_path), env=environment) as process:
            while process.poll() is None and not any(tmp_path.glob(sign)):
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.02 if "tmp" in sign else 0.3))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    subprocess.run(command(tmp_path), env=environment, check=True)
    assert (tmp_path / "results.csv").read_bytes() == (plain / "results.csv").read_bytes()


def test_shards_do_each_piece_once(tmp_path):
    def entries():
        return len(list(tmp_path.glob("cache/*/*")))

    for shard, total in (("1/2", 18), ("0/2", 36)):
        assert main([*command(tmp_path)[1:], "--stage", "prepare", "--shard", shard]) == 0
        assert entries() == total
    assert main([*command(tmp_path)[1:], "--stage", "train", "--shard", "1/2"]) == 0
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["windows-seed-1"]
    assert not (tmp_path / "results.csv").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--shard 1/2", "needs a stage"),
        ("--stage train --shard 2/2", "0 to N - 1"),
        ("--process 0/2", "--coordinator"),
    ],
)
def test_a_job_that_makes_no_sense_is_refused(tmp_path, capsys, words, message):
    assert main([*command(tmp_path)[1:], *words.split()]) == 1
    assert message in capsys.readouterr().err
