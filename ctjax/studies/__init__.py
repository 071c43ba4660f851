"""Where a config meets the rest of the library."""

from ctjax.studies.configuration import load_config
from ctjax.studies.running import run

__all__ = ["load_config", "run"]
