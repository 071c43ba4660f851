"""The one runner. A study is a module, named by `config.study`, with two functions:

- `choose(config)` refuses whatever it can before the long part, and returns the patients as a `Split`.
- `conduct(run, split)` does `run.job` and, unless that is only a stage, returns `Results`.
"""

import importlib.util
import pkgutil
from pathlib import Path
from types import ModuleType

import jax
from ml_collections import ConfigDict

from ctjax.data.files import StrPath, absolute, sole_writer
from ctjax.studies.jobs import Job
from ctjax.studies.workdir import Run, claim, public_config
from ctjax.sweeping.results import Results, versions


def run(config: ConfigDict, workdir: StrPath) -> Path:
    """Runs or resumes a study in `workdir`, and returns the path of its report."""
    from ctjax.report import render

    study, workdir = _study(config, Job()), absolute(workdir)
    with sole_writer(workdir):
        _conduct(study, Run(config, workdir)).save(workdir)
        return render(workdir)


def run_job(config: ConfigDict, workdir: StrPath, job: Job) -> None:
    """Does one piece of a run, beside any others. `run` then finds it done."""
    if not job.stage:
        raise ValueError("A job needs a stage. `run` does the whole.")
    _conduct(_study(config, job), Run(config, absolute(workdir), job))


def _conduct(study: ModuleType, run: Run) -> Results:
    split = study.choose(run.config)
    claim(run.workdir, run.config, split.identity)
    if results := study.conduct(run, split):
        results.notes[:0] = split.notes
        results.facts |= {
            "config": public_config(run.config),
            "subjects": {name: sorted({one.subject for one in part}) for name, part in split.parts.items()},
            "synthetic": all(one.synthetic for one in split.test),
            "versions": versions(),
        }
    return results


def _study(config: ConfigDict, job: Job) -> ModuleType:
    if jax.process_count() > 1 and job.stage != "train":
        raise ValueError(
            "Processes are joined only to train: add --stage train, and then run once more alone."
        )
    name = str(config.get("study"))
    own = f"ctjax.studies.{'denoising' if name == 'denoise' else name}"
    try:
        study = pkgutil.resolve_name(own if name.isidentifier() and importlib.util.find_spec(own) else name)
        study.choose, study.conduct  # noqa: B018
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"config.study must be denoise, robust, triage, or a module with `choose` and `conduct`, "
            f"not {name!r} ({error})."
        ) from error
    return study
