"""A run and its workdir, which is kept to that one run."""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from ctjax.data.cache import code_version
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


def claim(workdir: Path, config: ConfigDict, data: str | None) -> None:
    """Refuses a workdir whose checkpoints or results came from another config, other `data` or other code.

    With no `data` nothing is resumed, so the code does not matter.
    """
    record = {"version": FORMAT_VERSION, **public_config(config), "the data": data}
    record = json.loads(json.dumps(record | ({"the code": code_version()} if data else {})))
    if any(product.is_file() or any(product.glob("*")) for product in (workdir / name for name in _PRODUCTS)):
        old = _earlier(workdir / "config.json")
        if data and old["study"] == record["study"] and old.get("the code") != record["the code"]:
            raise FileExistsError(
                f"{workdir} holds a run by another version of ctjax or its libraries, whose work cannot be "
                f"mixed with this one's ({old.get('the code', '0.1.0')}, and now {record['the code']}). "
                "Choose another workdir, or resume with that version. Its report and models still open."
            )
        if changed := [field for field in {**old, **record} if old.get(field) != record.get(field)]:
            raise FileExistsError(
                f"{workdir} holds a run that differs in {', '.join(changed)}: choose another workdir, "
                "or repeat that run's options to resume it."
            )
    with new_file(workdir / "config.json") as draft:
        draft.write_text(json.dumps(record, indent=1), "utf-8")


def _earlier(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise FileExistsError(
            f"{path.parent} holds files that this run would replace: choose another workdir."
        )
    with contextlib.suppress(ValueError):
        if isinstance(old := json.loads(path.read_bytes()), dict) and {"study", "the data"} <= old.keys():
            return old
    raise ValueError(
        f"{path} is damaged, so the run cannot be resumed: restore it, or choose another workdir."
    )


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
