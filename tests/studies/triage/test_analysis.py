"""The comparison of prediction files, against scikit-learn and SciPy."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from ctjax.cli import main
from ctjax.data import read_csv, write_csv
from ctjax.report import Results
from ctjax.report.triage.verdicts import arm_verdicts
from ctjax.studies.triage import compare
from ctjax.studies.triage.analysis import analyse
from ctjax.studies.triage.predictions import Predictions, Scored, Truth, read_predictions

RNG = np.random.default_rng(0)
LABELS = np.arange(160) % 2
TUMOR = (np.arange(160) % 4 == 1)[:100]
GOOD = LABELS * np.array([[2.0], [4.0], [3.0]]) + RNG.normal(size=(3, 160))
POOR = np.round(0.2 * LABELS + RNG.normal(size=160), 1)  # with ties


def rows(scores, **more):
    return [
        {"study": f"Quixley {i}", "label": LABELS[i], "logit": score, **more}
        | {"split": "test" if i < 100 else "validation", "disorders": "<b>tumor" * (i % 4 == 1)}
        for i, score in enumerate(scores)
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    write_csv(folder / "good.csv", [row for seed in range(3) for row in rows(GOOD[seed], seed=seed)])
    lines = [
        f"Quixley {i};{['normal', 'abnormal'][LABELS[i]]};{POOR[i]}".replace(".", ",") for i in range(100)
    ]
    (folder / "<poor>.csv").write_text("\r\n".join(["ID;Label;Score", *lines[::-1]]), "utf-8-sig")
    files = [str(folder / name) for name in ("good.csv", "<poor>.csv", "good.csv")]
    compare(files, folder / "out")
    return folder


def value(folder, model, setting, subject, metric):
    return Results.load(folder / "out").by_subject(model, setting, metric)[subject]


def calls(scores, normal):
    return scores[:100] > np.quantile(scores[normal], 0.7, method="inverted_cdf")


NORMAL_TEST, NORMAL_VALIDATION = np.arange(0, 100, 2), np.arange(100, 160, 2)


def test_areas_and_the_median_seed(folder):
    for seed in range(3):
        area = roc_auc_score(LABELS[:100], GOOD[seed, :100])
        assert value(folder, "good (1)", "baseline", f"seed-{seed}", "auroc") == pytest.approx(area)
    assert Results.load(folder / "out").facts["median_seeds"]["good (1)"] == "seed-2"


def test_mcnemar_is_within_the_disorder_and_corrected_for_it_plus_one(folder):
    a, b = calls(POOR, NORMAL_TEST)[TUMOR], calls(GOOD[2], NORMAL_TEST)[TUMOR]
    p = stats.binomtest(int((a & ~b).sum()), int((a ^ b).sum())).pvalue
    found = value(folder, "<poor> (2)", "vs good (1)", "median-seeds", "bonferroni_mcnemar_p:b_tumor")
    assert found == pytest.approx(2 * p, rel=1e-4)


def test_agreement_and_the_frozen_threshold(folder):
    kappa = cohen_kappa_score(calls(POOR, NORMAL_TEST), calls(GOOD[1], NORMAL_TEST))
    assert value(folder, "<poor> (2)", "vs good (1)", "pair-1", "kappa") == pytest.approx(kappa, rel=1e-4)
    specificity = 1 - calls(GOOD[0], NORMAL_VALIDATION)[NORMAL_TEST].mean()
    assert value(folder, "good (1)", "baseline", "seed-0", "frozen_specificity") == pytest.approx(specificity)


def test_identical_scores_do_not_differ_and_poor_ones_are_inferior(folder):
    assert value(folder, "good (3)", "vs good (1)", "median-seeds", "delong_p") == 1
    assert value(folder, "<poor> (2)", "vs good (1)", "median-seeds", "non_inferiority_p") > 0.99
    assert len(read_csv(folder / "out" / "statistics.csv")) == 6
    poor = read_csv(folder / "out" / "verdicts.csv")[0]
    assert (poor["setting"], poor["verdict"]) == ("model=<poor> (2)", "fails")


def test_names_stay_text_and_ids_stay_out(folder):
    assert "<poor>" not in (folder / "out" / "report.html").read_text()
    assert not any(b"Quixley" in path.read_bytes() for path in (folder / "out").rglob("*.*"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("study,label\na,1", "no header row"),
        ("study,label,logit\na,1,nan", "line 2.*not a finite"),
        ("study,label,logit\na,maybe,1", "line 2.*not a label"),
        ("study,label,logit\na,1,1\na,1,2", "line 3.*second score"),
        ("study,label,logit,seed\na,1,1,0\nb,0,2,1", "seeds 0 and 1 must have the same studies"),
    ],
)
def test_bad_files_are_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_predictions(tmp_path / "a.csv")


def test_other_studies_and_one_class_are_refused(folder, tmp_path, capsys):
    write_csv(tmp_path / "ill.csv", rows(POOR)[1::2])
    assert main(["compare", str(tmp_path / "ill.csv"), "--workdir", str(tmp_path / "out")]) == 1
    assert "only one class" in capsys.readouterr().err
    with pytest.raises(ValueError, match="must have the same studies"):
        compare([folder / "good.csv", tmp_path / "ill.csv"], tmp_path / "out")


def test_a_model_at_chance_does_not_hold_by_matching_another():
    studies = [Truth(str(i), str(i), label, ()) for i, label in enumerate(LABELS)]
    for scores, verdict in ((GOOD[1], "holds"), (POOR, "unclear")):
        both = {"a": scores, "b": scores + np.random.default_rng(1).normal(0, 0.1, 160)}
        models = {name: Predictions(["0"], Scored(studies, x[None])) for name, x in both.items()}
        rows = arm_verdicts(analyse(models, "a", specificity=0.7, margin=0.05), "model")
        assert [row["verdict"] for row in rows] == ["holds", verdict]
