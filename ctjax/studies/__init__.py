"""Where a config meets the rest of the library."""

from ctjax.studies.configuration import load_config
from ctjax.studies.jobs import Job, join_hosts
from ctjax.studies.patients import Split
from ctjax.studies.running import run, run_job
from ctjax.studies.workdir import Run

__all__ = ["Job", "Run", "Split", "join_hosts", "load_config", "run", "run_job"]
