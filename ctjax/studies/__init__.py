"""Where a config meets the rest of the library."""

from ctjax.studies.configuration import load_config
from ctjax.studies.jobs import Job, join_hosts
from ctjax.studies.running import run, run_job

__all__ = ["Job", "join_hosts", "load_config", "run", "run_job"]
