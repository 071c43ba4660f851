"""Figures and the HTML page, from saved results alone."""

from ctjax.report.page import render
from ctjax.sweeping.results import Results

__all__ = ["Results", "render"]
