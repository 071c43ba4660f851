"""How far each metric may change, and in which direction a change is for the worse."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ctjax.sweeping.adapters.answers import IMAGE, NUMBERS, SEGMENTATION
from ctjax.sweeping.verdicts import Worse

type Given = Mapping[str, float | str | None]


class Rule(NamedTuple):
    """`tolerance` is in the metric's units, a percentage of its mean size at the baseline, or "none"."""

    label: str
    worse: Worse
    tolerance: str

    def amount(self, size: float) -> float:
        return (
            float(self.tolerance[:-1]) / 100 * size if self.tolerance.endswith("%") else float(self.tolerance)
        )


RULES = {
    SEGMENTATION: {
        "dice": Rule("Dice", "less", "0.05"),
        "surface_mm": Rule("surface distance (mm)", "greater", "1"),
        "volume_ml": Rule("volume (ml)", "either", "5%"),
    },
    IMAGE: {
        "noise_reduction": Rule("share of noise removed", "less", "0.05"),
        "nrmse": Rule("nRMSE against no filter", "greater", "0.02"),
        "false_lesions": Rule("false lesions per 100 sq cm", "greater", "5"),
        "shift_hu": Rule("mean shift (HU)", "either", "3"),
        # These move with the setting's own noise, whatever the model does.
        "rmse_hu": Rule("RMSE (HU)", "greater", "none"),
        "psnr_db": Rule("PSNR (dB)", "less", "none"),
        "ssim": Rule("SSIM", "less", "none"),
        "noise_hu": Rule("noise (HU)", "greater", "none"),
    },
    NUMBERS: {
        "auroc": Rule("AUROC", "less", "0.05"),
        "changed_calls": Rule("share of calls changed", "greater", "0.1"),
    },
}


def rule_for(metric: str, task: str, given: Mapping[str, str], default: str = "5%") -> Rule | None:
    """None for what is not judged. "dice" stands for every label, and "dice:1" overrides it."""
    kind, _, own = metric.partition(":")
    if rule := RULES[task].get(kind):
        rule = rule._replace(label=f"{'label ' * own.isdecimal()}{own} {rule.label}".strip())
    rule = rule or Rule(metric, "either", default)
    rule = rule._replace(tolerance=given.get(metric, given.get(kind, rule.tolerance)))
    return None if rule.tolerance == "none" else rule


def checked(given: Given) -> dict[str, str]:
    found = {metric: str(value).strip().lower() for metric, value in given.items()}
    for metric, text in found.items():
        try:
            if text != "none" and not 0 <= float(text.removesuffix("%")) < math.inf:
                raise ValueError
        except ValueError:
            raise ValueError(
                f"The tolerance of {metric} must be a number from 0 up, a percentage or none, not {text!r}."
            ) from None
    return found


def check_names(given: Collection[str], known: Collection[str]) -> None:
    for metric in given:
        if metric not in known and metric.partition(":")[0] not in known:
            raise ValueError(f"There is no metric {metric!r} to give a tolerance: use {', '.join(known)}.")
