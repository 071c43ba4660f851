"""The page of the denoising study."""

from typing import Any

from ctjax.report.denoising import curves, findings, paper, pictures, tables
from ctjax.report.denoising.verdicts import verdicts
from ctjax.simulation.protocol import VARIABLES
from ctjax.sweeping.results import Results


def content(results: Results) -> dict[str, Any]:
    figures: dict[str, Any] = {"baseline": pictures.baseline(results)}
    for name in (name for name in VARIABLES if len(findings.along(results, name)) > 1):
        figures[f"{name}-images"] = pictures.close_ups(results, name)
        figures[f"{name}-curves"] = curves.against(results, name)
    figures["transfer-functions"] = curves.transfer_functions(results)
    figures["noise-spectra"] = curves.noise_spectra(results)
    figures["detectability"] = curves.detectability(results)
    page = {"figures": figures, "statistics": list(tables.statistics(results)), "verdicts": verdicts(results)}
    return page | {"variables": VARIABLES, "findings": findings, "paper": paper, "tables": tables}
