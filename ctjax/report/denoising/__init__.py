"""The page of the denoising study."""

from typing import Any

from ctjax.report.denoising import curves, findings, paper, pictures, tables
from ctjax.report.denoising.verdicts import verdicts
from ctjax.simulation.protocol import VARIABLES
from ctjax.sweeping.results import Results


def content(results: Results) -> dict[str, Any]:
    varied = {name: v for name, v in VARIABLES.items() if len(findings.along(results, name)) > 1}
    figures: dict[str, Any] = {"baseline": pictures.baseline(results)}
    for name in varied:
        figures[f"{name}-images"] = pictures.close_ups(results, name)
        figures[f"{name}-curves"] = curves.against(results, name)
    figures["transfer-functions"] = curves.transfer_functions(results)
    figures["noise-spectra"] = curves.noise_spectra(results)
    figures["detectability"] = curves.detectability(results)
    page = {"variables": VARIABLES, "varied": varied, "findings": findings, "paper": paper, "tables": tables}
    return page | {
        "figures": figures,
        "statistics": tables.statistics(results),
        "verdicts": verdicts(results),
    }
