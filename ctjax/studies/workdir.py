"""Keeps one workdir to one run, and records how that run was made."""

import importlib.metadata
import json
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from ctjax.data.files import new_file
from ctjax.studies.configuration import flattened
from ctjax.sweeping.results import FORMAT_VERSION

_PRODUCTS = ("checkpoints", "model", "models", "predictions", "results.csv", "report.html", "figures")
_LIBRARIES = ("ctjax", "jax", "jaxlib", "flax", "optax", "numpy", "scipy", "scikit-image", "pydicom")


def claim(workdir: Path, config: ConfigDict, data: Any) -> None:
    """Refuses a workdir whose checkpoints or results came from another config, or from other `data`."""
    record = json.loads(json.dumps({"version": FORMAT_VERSION, **public_config(config), "the data": data}))
    path = workdir / "config.json"
    if any(product.is_file() or any(product.glob("*")) for product in (workdir / name for name in _PRODUCTS)):
        if not path.is_file():
            raise FileExistsError(
                f"{workdir} holds files that this run would replace: choose another workdir."
            )
        old = json.loads(path.read_bytes())
        if changed := [field for field in {**old, **record} if old.get(field) != record.get(field)]:
            raise FileExistsError(
                f"{workdir} holds a run that differs in {', '.join(changed)}: choose another workdir, "
                "or repeat that run's options to resume it."
            )
    with new_file(path) as draft:
        draft.write_text(json.dumps(record, indent=1), "utf-8")


def public_config(config: ConfigDict) -> dict[str, Any]:
    """The fields, without paths: those may hold a patient's name, and a run may move."""
    fields = flattened(config)
    fields.pop("data.cache", None)
    for field in fields.keys() & {"data.root", "data.regions", "data.labels"}:
        fields[field] = "(given)" if fields[field] else ""
    if "start" in fields:
        fields["start"] = Path(fields["start"]).name
    return {
        field: [Path(item).name if isinstance(item, str) else item for item in value]
        if isinstance(value, tuple | list)
        else value
        for field, value in fields.items()
    }


def cache_dir(config: ConfigDict, workdir: Path) -> Path:
    return Path(config.data.cache or workdir / "cache")


def versions() -> dict[str, str]:
    device = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    return {name: importlib.metadata.version(name) for name in _LIBRARIES} | {"devices": device}
