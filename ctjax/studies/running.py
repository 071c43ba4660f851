"""Runs the study that a config describes."""

import importlib
from pathlib import Path

import filelock
from ml_collections import ConfigDict

from ctjax.data.files import StrPath, absolute

_STUDIES = {"denoise": "ctjax.studies.denoising.study", "triage": "ctjax.studies.triage.study"}


def run(config: ConfigDict, workdir: StrPath) -> Path:
    """Runs or resumes a study in `workdir`, and returns the path of its report."""
    from ctjax.report import render

    if config.get("study") not in _STUDIES:
        raise ValueError(f"config.study must be one of {', '.join(_STUDIES)}, not {config.get('study')!r}.")
    workdir = absolute(workdir)
    workdir.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(workdir / ".lock", timeout=0):
            importlib.import_module(_STUDIES[config.study]).run(config, workdir).save(workdir)
            return render(workdir)
    except filelock.Timeout as error:
        raise OSError(f"Another run is using {workdir}: wait for it, or choose another workdir.") from error
