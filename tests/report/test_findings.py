"""Verdicts from rows whose answer is plain."""

import itertools

import pytest
import scipy.stats

from ctjax.report import Results
from ctjax.report.denoising import findings
from ctjax.report.denoising.verdicts import verdicts
from ctjax.sweeping.summary import answers

REMOVED = {
    "baseline": [0.70, 0.75, 0.72],
    "fov=200": [0.60, 0.66, 0.61],
    "kernel=D20": [0.695, 0.744, 0.716],  # significant, but too small to matter
    "thickness=5": [0.50, 0.80, 0.72],  # large, but not significant
}


@pytest.fixture
def results():
    results = Results("denoise", {"settings": [*REMOVED, "fov=350"], "models": ["cnn"]})
    for setting, values in REMOVED.items():
        for subject, value in zip("abc", values, strict=True):
            results.add(
                "cnn", setting, subject, {"noise_reduction": value, "psnr_db": float("inf"), "ssim": None}
            )
    for setting, kept in (("baseline", 0.8), ("fov=350", 0.6)):
        for draw in range(3):
            results.add("input", setting, f"cylinder-{draw}", {"ttf50_40hu": 0.4})
            results.add("cnn", setting, f"cylinder-{draw}", {"ttf50_40hu": 0.4 * kept * (1 + draw / 100)})
    return results


def tiles(results):
    (answer,) = answers(verdicts(results))
    return {tile.setting: tile for row in answer.grid.values() for tile in row}, answer.sentence


def with_nrmse(results, value):
    for setting, subject in itertools.product(REMOVED, "abc"):
        results.add("cnn", setting, subject, {"nrmse": value})
    return results


def test_the_answer_goes_by_margins_and_leaves_open_what_is_unconfirmed(results):
    found, sentence = tiles(with_nrmse(results, 0.6))
    assert {setting: tile.verdict for setting, tile in found.items()} == {
        "baseline": "holds",
        "fov=200": "fails",
        "kernel=D20": "holds",
        "thickness=5": "unclear",
        "fov=350": "fails",
    }
    assert found["fov=200"].reason.startswith("noise removed -0.1")
    assert found["fov=350"].reason.startswith("resolution kept -0.2")
    assert sentence.startswith("In 3 patients, cnn fails at 2 of 5 settings")
    assert "false_lesions" not in {row["metric"] for row in verdicts(results)}


def test_a_filter_that_is_worse_than_none_holds_nowhere(results):
    found, _ = tiles(with_nrmse(results, 1.18))
    assert {tile.verdict for tile in found.values()} == {"fails"}
    assert found["kernel=D20"].reason == "worse than no filter: normalised RMSE 1.18"


def test_replication(results):
    verdicts = [verdict for _, verdict, _ in findings.replication(results, "cnn")]
    assert verdicts == [
        "replicated",
        "same direction, but small",
        "not measured",
        "replicated",
        *["not measured"] * 2,
        "not replicated",
    ]


def test_t_tests_pair_by_patient(results):
    results.rows.reverse()
    results.add("cnn", "baseline", "only here", {"noise_reduction": 0.1})
    expected = scipy.stats.ttest_rel(REMOVED["fov=200"], REMOVED["baseline"], alternative="less")
    assert findings.change(results, "cnn", "fov=200", "noise_reduction").test.p == pytest.approx(
        expected.pvalue
    )


def test_what_was_not_measured_has_no_row(results):
    assert {row["metric"] for row in results.rows} == {"noise_reduction", "ttf50_40hu"}
