"""The page of the triage study, and of any comparison of prediction files."""

from typing import Any

from ctjax.report.triage import charts, pictures, tables
from ctjax.report.triage.verdicts import arm_verdicts
from ctjax.sweeping.results import Results


def content(results: Results) -> dict[str, Any]:
    figures = {
        "summary": charts.summary(results),
        "disorders": charts.disorders(results),
        "preprocessing": pictures.preprocessing(results),
        "views": pictures.views(results),
        "activation": pictures.activation(results),
        "stress": charts.stress(results),
        "training": charts.training(results),
    }
    for figure in figures.values():
        if figure and results.facts.get("synthetic"):
            figure.suptitle("synthetic heads", x=0.995, ha="right", color="#9a6700", fontweight="bold")
    verdicts = results.verdicts or arm_verdicts(results, "input" if "config" in results.facts else "model")
    page = {"figures": figures, "statistics": list(tables.statistics(results)), "verdicts": verdicts}
    return page | {"tables": tables}
