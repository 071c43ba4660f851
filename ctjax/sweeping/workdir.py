"""Where a sweep keeps its cells and its temporary scans."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ctjax.data.files import StrPath, absolute, sole_writer
from ctjax.sweeping.adapters.scratch import Scratch, scratch

_PRODUCTS = (
    "config.json",
    "run.json",
    "results.csv",
    "verdicts.csv",
    "statistics.csv",
    "arrays.npz",
    "report.html",
)


@contextlib.contextmanager
def claimed(workdir: StrPath | None, *, alone: bool) -> Iterator[tuple[Path, Scratch]]:
    """The folder for cells, and a temporary one. With no workdir the cells are temporary too."""
    if workdir is None:
        with scratch(Path(tempfile.gettempdir())) as temporary:
            yield temporary.folder / "cells", temporary
        return
    workdir = absolute(workdir)
    held = [name for name in _PRODUCTS if (workdir / name).exists()]
    if held and not _is_a_sweep(workdir):
        raise FileExistsError(f"{workdir} holds {held[0]}, which is no sweep's: choose another workdir.")
    with sole_writer(workdir) if alone else contextlib.nullcontext(), scratch(workdir) as temporary:
        yield workdir / "cells", temporary


def _is_a_sweep(workdir: Path) -> bool:
    try:
        return json.loads((workdir / "run.json").read_bytes())["study"] == "sweep"
    except OSError, ValueError, KeyError, TypeError:  # it was stopped early, or that file is damaged
        return any(workdir.glob("cells/??/*.npz")) and not (workdir / "config.json").exists()
