"""Model folders: `model.json` and `weights.npz`. Loading one runs no code from it."""

import contextlib
import dataclasses
import functools
import hashlib
import io
import json
import os
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from ctjax.data.files import new_file
from ctjax.inference.model import Model
from ctjax.models.kinds import Network, network_named

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parent / "shipped"


def save_model(folder: str | os.PathLike[str], model: Model, *, overwrite: bool = False) -> None:
    """Writes `model` into `folder`. A different model that is already there stays, unless `overwrite`."""
    folder, weights = Path(folder), io.BytesIO()
    arrays = traverse_util.flatten_dict(jax.device_get(dict(model.variables)), sep="/")
    _check_weights(model.network, arrays)
    np.savez(weights, **dict(sorted(arrays.items())))
    files = {"weights.npz": weights.getvalue(), "model.json": _describe(model, weights.getvalue())}
    for name, content in files.items():
        if not overwrite and (folder / name).exists() and (folder / name).read_bytes() != content:
            raise FileExistsError(
                f"{folder} already holds another model: choose a new folder, or overwrite=True"
            )
    with contextlib.ExitStack() as drafts:  # Both are written first, so a full disk leaves the earlier model.
        for name, content in files.items():
            drafts.enter_context(new_file(folder / name)).write_bytes(content)


def load_model(folder: str | os.PathLike[str]) -> Model:
    """Reads a model folder, or the `model/` inside a run's workdir."""
    folder = Path(folder)
    found = next((f for f in (folder, folder / "model") if (f / "model.json").is_file()), None)
    if found is None:
        raise FileNotFoundError(f"no model.json in {folder}: give a model folder or a finished run's workdir")
    try:
        record, weights = ((found / name).read_bytes() for name in ("model.json", "weights.npz"))
        return _parse(json.loads(record), weights, check=found != SHIPPED)  # a check traces the network
    except (KeyError, TypeError) as error:
        raise ValueError(f"cannot load the model in {found}: model.json is malformed ({error!r})") from error
    except ValueError as error:
        raise ValueError(f"cannot load the model in {found}: {error}") from error


@functools.cache
def shipped_model() -> Model:
    """The denoiser in the package. docs/model.md is its card."""
    return load_model(SHIPPED)


def _describe(model: Model, weights: bytes) -> bytes:
    name = type(model.network).__name__
    fields = [
        field.name for field in dataclasses.fields(model.network) if field.name not in ("parent", "name")
    ]
    record = {
        "version": FORMAT_VERSION,
        "network": name,
        "architecture": {field: getattr(model.network, field) for field in fields},
        "settings": dict(model.settings),
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
    }
    return json.dumps(record, indent=2, sort_keys=True, default=_plain).encode() + b"\n"


def _plain(value: Any) -> Any:
    if not isinstance(value, np.generic | np.ndarray | jax.Array):
        raise ValueError(
            f"a model's settings must be numbers, text, lists or dicts, not {type(value).__name__}"
        )
    return value.tolist()


def _parse(record: dict[str, Any], weights: bytes, *, check: bool) -> Model:
    if record["version"] != FORMAT_VERSION:
        raise ValueError(f"it has format {record['version']}, and this ctjax reads format {FORMAT_VERSION}")
    if hashlib.sha256(weights).hexdigest() != record["weights_sha256"]:
        raise ValueError("weights.npz is damaged or belongs to another model; copy the folder again")
    fields: dict[str, Any] = {
        name: tuple(v) if isinstance(v, list) else v for name, v in dict(record["architecture"]).items()
    }
    network = network_named(record["network"])(**fields)
    arrays = dict(np.load(io.BytesIO(weights), allow_pickle=False))
    if check:
        _check_weights(network, arrays)
    return Model(network, traverse_util.unflatten_dict(arrays, sep="/"), record["settings"])


def _check_weights(network: nn.Module, arrays: dict[str, np.ndarray]) -> None:
    if not isinstance(network, Network):
        raise ValueError(
            f"a model folder holds a network of ctjax.models or a subclass, not {type(network).__name__}"
        )
    try:
        shape = network.smallest_input(traverse_util.unflatten_dict(arrays, sep="/"))
    except (KeyError, IndexError) as error:
        raise ValueError(f"the weights do not fit the architecture, at {error}") from error
    example = jax.ShapeDtypeStruct((1, *shape), np.float32)

    def init(x: jax.Array) -> Any:
        return network.init(jax.random.key(0), x, train=False)

    wanted = traverse_util.flatten_dict(jax.eval_shape(init, example), sep="/")
    for name in sorted(wanted.keys() | arrays.keys()):
        if name not in wanted or name not in arrays or wanted[name].shape != arrays[name].shape:
            raise ValueError(f"the weights do not fit the architecture, at {name}")
        if not np.isfinite(arrays[name]).all():
            raise ValueError(f"the weights hold NaN or infinity, at {name}")
