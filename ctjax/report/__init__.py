"""Figures and the HTML page, from saved results alone."""

from ctjax.report.page import render
from ctjax.report.saved import Results

__all__ = ["Results", "render"]
