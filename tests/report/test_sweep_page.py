import ctjax
from ctjax.report import Results
from ctjax.report.sweep.tables import cure


def test_the_last_line_is_an_augmentation_that_spans_what_failed():
    failed = [
        "dose=0.25",
        "dose=0.1",
        "kernel=B70f",
        "thickness=1",
        "fov=200",
        "fov=450",
        "kvp=80",
        "baseline",
    ]
    rows = [{"setting": setting, "verdict": "fails"} for setting in failed]
    rows += [{"setting": "thickness=8", "verdict": "unclear"}, {"setting": "kernel=B10f", "verdict": "holds"}]
    own = {"dose": 1.0, "kernel": "STANDARD", "thickness": 2.5, "fov": 360.0}
    found = cure(Results("sweep", {"own": own}, verdicts=rows))
    expected = ctjax.Augment(
        dose=(0.1, 1), kernel=["STANDARD", "B70f"], thickness_mm=(1, 2.5), fov_mm=(200, 450)
    )
    assert vars(eval(found["augment"])) == vars(expected) and found["uncovered"] == ["voltage"]
