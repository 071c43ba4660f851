"""The page of any results whose study has none of its own."""

from typing import Any

import numpy as np

from ctjax.sweeping.results import Results


def content(results: Results) -> dict[str, Any]:
    return {"figures": {}, "statistics": statistics(results)}


def statistics(results: Results) -> list[dict[str, Any]]:
    """Each model, setting and metric, over its subjects."""
    return [
        dict(zip(("model", "setting", "metric"), group, strict=True)) | _summary(list(values.values()))
        for group, values in results.grouped().items()
    ]


def _summary(values: list[float]) -> dict[str, float | None]:
    sd = np.std(values, ddof=1) if len(values) > 1 else None
    return {"n": len(values), "mean": np.mean(values), "sd": sd, "least": min(values), "most": max(values)}
