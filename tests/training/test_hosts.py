"""Joined processes, on loopback."""

import os
import socket
import subprocess
import sys
import types
from pathlib import Path

import chex
import jax
import optax
import psutil
import pytest

from ctjax.studies import jobs
from tests.training.test_loop import run

# The second has another key and another workdir, which must stay empty, and its optimiser rounds otherwise.
HOST = """
import sys, jax, optax, psutil, pytest, ctjax
address, index, workdir = sys.argv[1], int(sys.argv[2]), sys.argv[3]
ctjax.studies.join_hosts(address, index, 2)
from tests.training.test_loop import run

options = {"optimizer": optax.sgd(0.1 * (1 + 1e-6 * index)), "key": jax.random.key(index)}
run(workdir, steps=2, **options)
with pytest.raises(ValueError, match="another loss"):
    run(workdir, loss_fn=optax.huber_loss, **options)
progress = run(workdir, validate=lambda _: {"loss": index}, **options)
assert [row.get("loss") for row in progress.history] == [None, 0, 0]
assert {one.laddr.ip for one in psutil.Process().net_connections("tcp")} <= {"127.0.0.1", "::ffff:127.0.0.1"}
"""


def test_two_hosts_that_differ_take_the_steps_of_the_first(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    options = {"env": environment, "cwd": Path(__file__).parents[2]}
    hosts = [
        subprocess.Popen([sys.executable, "-c", HOST, address, i, tmp_path / i], **options) for i in "01"
    ]
    try:
        assert [host.wait(300) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    assert (tmp_path / "0" / "checkpoints" / "6").is_dir() and not (tmp_path / "1").exists()
    two, one = (
        run(tmp_path / name, optimizer=optax.sgd(0.1), devices=jax.devices()[:1]) for name in ("0", "alone")
    )
    chex.assert_trees_all_close(two.last, one.last, atol=1e-5)


def pretend(monkeypatch, resolved, own):
    cards = {"lo": ["127.0.0.1"], "eth": own}
    listed = {
        k: [types.SimpleNamespace(family=socket.AF_INET, address=a) for a in v] for k, v in cards.items()
    }
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: listed)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [(0, 0, 0, "", (resolved, 0))])


@pytest.mark.parametrize(
    ("host", "resolved", "own", "used"),
    [
        ("node1", "127.0.1.1", ["192.0.2.1"], "192.0.2.1"),
        ("node1", "127.0.1.1", [], "node1"),
        ("node1", "192.0.2.1", ["192.0.2.1", "198.51.100.1"], "node1"),
        ("localhost", "127.0.0.1", ["192.0.2.1"], "localhost"),
        ("127.0.0.1", "127.0.0.1", ["192.0.2.1"], "127.0.0.1"),
        ("[::1]", "::1", ["192.0.2.1"], "[::1]"),
    ],
)
def test_the_coordinator_listens_where_it_was_asked_to_and_can_be_reached(
    monkeypatch, host, resolved, own, used
):
    pretend(monkeypatch, resolved, own)
    calls = []
    monkeypatch.setattr(jobs, "_exchange_beside", lambda *_: None)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *args, **options: calls.append((args, options)))
    jobs.join_hosts(f"{host}:5000", 0, 2)
    ((args, options),) = calls
    assert args[0] == options["coordinator_bind_address"] == f"{used}:5000"


def test_a_name_that_could_mean_several_networks_is_refused(monkeypatch):
    pretend(monkeypatch, "127.0.1.1", ["192.0.2.1", "198.51.100.1"])
    with pytest.raises(ValueError, match=r"192\.0\.2\.1 or 198\.51\.100\.1"):
        jobs.reachable("node1")
