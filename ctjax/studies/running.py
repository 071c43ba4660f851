"""Runs the study that a config describes."""

import importlib
from pathlib import Path
from types import ModuleType

import jax
from ml_collections import ConfigDict

from ctjax.data.files import StrPath, absolute, sole_writer
from ctjax.studies.jobs import Job

_STUDIES = {"denoise": "denoising", "robust": "robust", "triage": "triage"}


def run(config: ConfigDict, workdir: StrPath) -> Path:
    """Runs or resumes a study in `workdir`, and returns the path of its report."""
    from ctjax.report import render

    study, workdir = _study(config, Job()), absolute(workdir)
    with sole_writer(workdir):
        study.run(config, workdir, Job()).save(workdir)
        return render(workdir)


def run_job(config: ConfigDict, workdir: StrPath, job: Job) -> None:
    """Does one piece of a run, beside any others. `run` then finds it done."""
    if not job.stage:
        raise ValueError("A job needs a stage. `run` does the whole.")
    _study(config, job).run(config, absolute(workdir), job)


def _study(config: ConfigDict, job: Job) -> ModuleType:
    if config.get("study") not in _STUDIES:
        raise ValueError(f"config.study must be one of {', '.join(_STUDIES)}, not {config.get('study')!r}.")
    if jax.process_count() > 1 and job.stage != "train":
        raise ValueError(
            "Processes are joined only to train: add --stage train, and then run once more alone."
        )
    return importlib.import_module(f"ctjax.studies.{_STUDIES[config.study]}.study")
