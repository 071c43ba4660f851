import json

import numpy as np
import pytest

from ctjax.report import Results, render


@pytest.fixture
def run(tmp_path):
    results = Results("<mine>", {"seed": 1}, arrays={"a/b": np.arange(500.0)}, notes=["<b>Mind</b> this."])
    for i in range(20):
        results.add("=model", "baseline", f"p{i}", {"x": i / 7, "unmeasured": None})
    results.save(tmp_path)
    return tmp_path


def test_any_results_get_a_page_where_text_stays_text(run):
    page = render(run).read_text()
    assert "&lt;mine&gt;" in page and "&lt;b&gt;Mind" in page and "<b>Mind" not in page
    assert "<td>1.357</td>" in page  # the mean


@pytest.mark.parametrize("name", ["run.json", "results.csv", "arrays.npz"])
def test_a_damaged_file_is_named(run, name):
    whole, rng = (run / name).read_bytes(), np.random.default_rng(0)
    cut = [whole[:n] for n in (0, *rng.integers(1, len(whole) - 2, 40), whole.rfind(b"\n", 0, -1) + 1)]
    for content in (*cut, b"{}", b"[]", b"null", rng.bytes(300), bytes(len(whole))):
        (run / name).write_bytes(content)
        with pytest.raises(ValueError, match=f"{name} is damaged"):
            render(run)
    assert not (run / "report.html").exists()
    (run / name).unlink()
    with pytest.raises(FileNotFoundError, match=f"lacks {name}"):
        render(run)


def test_a_changed_digit_is_damage_and_a_spreadsheets_sorting_is_not(run):
    header, *lines = (run / "results.csv").read_text().splitlines()
    (run / "results.csv").write_text("\n".join([header, *lines[::-1], ""]).replace(",", ";"), "utf-8-sig")
    assert Results.load(run).by_subject("=model", "baseline", "x")["p7"] == 1
    (run / "results.csv").write_text("\n".join([header, *lines, ""]).replace("0.142857", "0.742857"))
    with pytest.raises(ValueError, match=r"results\.csv is damaged"):
        Results.load(run)


def test_facts_that_a_page_needs_and_lacks_are_damage(run):
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"study": "denoise"}))
    with pytest.raises(ValueError, match=r"run\.json.* is damaged"):
        render(run)
