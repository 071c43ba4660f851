"""The page of the denoising study."""

from typing import Any

from ctjax.report.denoising import curves, findings, paper, pictures, tables
from ctjax.sweeping.results import Results


def content(results: Results) -> dict[str, Any]:
    models = results.facts["models"]
    figures: dict[str, Any] = {"baseline": pictures.baseline(results)}
    for variable in paper.SHOWN:
        figures[f"{variable}-images"] = pictures.close_ups(results, variable)
        figures[f"{variable}-curves"] = curves.against(results, variable)
    figures["transfer-functions"] = curves.transfer_functions(results)
    figures["noise-spectra"] = curves.noise_spectra(results)
    figures["detectability"] = curves.detectability(results)
    return {
        "figures": figures,
        "statistics": tables.statistics(results),
        "measures": findings.MEASURES,
        "resolution_hu": findings.RESOLUTION_HU,
        "answers": {model: findings.answer(results, model) for model in models},
        "n_tested": len(results.by_subject(models[0], "baseline", "nrmse")),
        "as_paper": results.facts["baseline"] == paper.BASELINE,
        "headline": tables.tests(results, models[0])[1][0],
        "replication": findings.replication(results, models[0]),
        "table_1": {model: tables.table_1(results, model) for model in models},
        "tests": {model: tables.tests(results, model) for model in models},
        "observer": tables.observer(results),
    }
