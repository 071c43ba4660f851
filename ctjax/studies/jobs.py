"""The pieces that a run can be split into, for a cluster."""

import dataclasses
import ipaddress
import itertools
import re
import socket
from collections.abc import Sequence

import jax
import psutil

STAGES = ("prepare", "train")


@dataclasses.dataclass(frozen=True)
class Job:
    """Share `index` of `count` of one stage. With no stage: whatever is still to do, and the report."""

    stage: str | None = None
    index: int = 0
    count: int = 1

    def __post_init__(self) -> None:
        if self.stage not in (None, *STAGES) or not 0 <= self.index < self.count:
            raise ValueError(
                f"A job is a stage, {' or '.join(STAGES)}, and a shard I/N with I from 0 to N - 1."
            )
        if self.count > 1 and not self.stage:
            raise ValueError("A shard needs a stage: add --stage prepare or --stage train.")

    def share[T](self, stage: str, items: Sequence[T]) -> Sequence[T]:
        """This job's part of a stage's work. An earlier stage's is all its own, if no other job did it."""
        return items[self.index :: self.count] if stage == self.stage else items


def join_hosts(coordinator: str, index: int, count: int) -> None:
    """Makes `count` processes train as one. Call it before JAX does anything else."""
    host, _, port = coordinator.rpartition(":")
    if not (0 <= index < count and host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError("Give --coordinator HOST:PORT, and --process I/N with I from 0 to N - 1.")
    address = f"{(host := reachable(host))}:{port}"
    # Left to itself the coordinator would listen on every interface.
    jax.distributed.initialize(
        address, count, index, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    if jax.config.jax_cpu_collectives_implementation == "gloo":
        _exchange_beside(host.strip("[]"), int(port))


def _exchange_beside(host: str, port: int) -> None:
    """Has CPUs exchange gradients on the coordinator's network.

    JAX would use whatever this machine's own name stands for, which may be loopback or a wider network, and
    has no public option for that.
    """
    from jax._src import distributed, lib, xla_bridge

    with socket.create_connection((host, port)) as probe:
        own = probe.getsockname()[0]
    gloo = lib._jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname=own)
    xla_bridge.register_backend_factory("cpu", lambda: xla_bridge.make_cpu_client(gloo), fail_quietly=False)


def reachable(host: str) -> str:
    """`host`; or this machine's address, if `host` is its name and stands for loopback here, as on Debian."""
    try:
        found = {str(entry[4][0]) for entry in socket.getaddrinfo(host.strip("[]"), None)}
    except OSError as error:
        raise ValueError(f"The coordinator's host, {host}, is unknown here: {error}") from error
    if (
        host.strip("[]") in found
        or re.search("localhost|loopback", host.lower())
        or not all(map(_local, found))
    ):
        return host
    listed = itertools.chain(*psutil.net_if_addrs().values())
    own = sorted({one.address for one in listed if one.family == socket.AF_INET and not _local(one.address)})
    if len(own) > 1:
        raise ValueError(
            f"On this machine {host} means {min(found)}, which no other host can reach. Give --coordinator "
            f"the address that they use ({' or '.join(own)}), or localhost if all processes are here."
        )
    return own[0] if own else host


def _local(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    return parsed.is_loopback or parsed.is_link_local
