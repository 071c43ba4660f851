"""A run and its workdir, which is kept to that one run."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from ctjax.data.files import new_file
from ctjax.studies.configuration import flattened
from ctjax.studies.jobs import Job
from ctjax.sweeping.results import FORMAT_VERSION

_PRODUCTS = ("checkpoints", "model", "models", "predictions", "results.csv", "report.html", "figures")


@dataclasses.dataclass(frozen=True)
class Run:
    config: ConfigDict
    workdir: Path
    job: Job = dataclasses.field(default_factory=Job)

    @property
    def cache(self) -> Path:
        return Path(self.config.get("data", {}).get("cache") or self.workdir / "cache").expanduser()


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
    for field, value in fields.items():
        if field in ("data.root", "data.regions", "data.labels"):
            fields[field] = "(given)" if value else ""
        elif field == "start":
            fields[field] = Path(value).name
        elif isinstance(value, tuple | list):
            fields[field] = [Path(item).name if isinstance(item, str) else item for item in value]
    return fields
