"""The page of `ctjax sweep`."""

from typing import Any

from ctjax.report.plain import statistics
from ctjax.report.sweep import figures, tables
from ctjax.sweeping.results import Results
from ctjax.sweeping.scoring import judging
from ctjax.sweeping.summary import by
from ctjax.sweeping.verdicts import ORDER


def content(results: Results) -> dict[str, Any]:
    values, drawn, models = judging.tables(results), {}, []
    for i, (model, rows) in enumerate(by("model", results.verdicts).items(), 1):
        table, grouped = values.get(model, {}), by("verdict", rows)
        drawn[f"curves-{i}"] = figures.curves(rows, table, results.facts["own"])
        drawn[f"worst-{i}"] = figures.worst_patients(results, model)
        models.append(
            {
                "name": model,
                "task": results.facts["models"][model],
                "verdicts": {v: tables.verdicts(grouped[v]) for v in ORDER[::-1] if v in grouped},
                "errors": tables.errors(table),
                "unjudged": tables.unjudged(table, rows),
            }
        )
    return {"figures": drawn, "statistics": statistics(results), "models": models} | tables.cure(results)
