import numpy as np
import pytest
from statsmodels.stats import proportion, weightstats

from ctjax.report import Results, render
from ctjax.sweeping.summary import answers
from ctjax.sweeping.verdicts import judge, judge_share


def rates(draw, n, repeats=1000, **options):
    rng = np.random.default_rng(n)
    verdicts = [judge(draw(rng, n), 1.0, **options).verdict for _ in range(repeats)]
    return {verdict: verdicts.count(verdict) / repeats for verdict in ("holds", "fails")}


def test_holds_is_the_two_one_sided_tests_of_equivalence():
    rng = np.random.default_rng(0)
    for _ in range(100):
        changes = rng.normal(rng.uniform(-1.5, 1.5), rng.uniform(0.1, 2), rng.integers(2, 30))
        found, peer = judge(changes, 1.0), weightstats.DescrStatsW(changes)
        assert (found.verdict == "holds") == (peer.ttost_mean(-1, 1)[0] < 0.025)
        assert (found.low, found.high) == pytest.approx(peer.tconfint_mean())
        assert found.beyond == (abs(changes) > 1).sum()


@pytest.mark.parametrize("n", [3, 20])
def test_at_the_tolerance_each_wrong_verdict_comes_one_time_in_forty(n):
    found = rates(lambda rng, n: rng.normal(1.0, 0.3, n), n)
    assert found == pytest.approx({"holds": 0.025, "fails": 0.025}, abs=0.013)


def test_a_change_that_is_not_significant_does_not_hold_for_that():
    assert judge([-5.0, 6.0, -4.0, 3.0], 1.0).verdict == "unclear"
    assert [judge(changes, 1.0).verdict for changes in ([], [0.0], [9.0])] == ["unclear"] * 3


def test_only_a_change_for_the_worse_counts():
    rises = [3.0, 3.1, 3.2]
    assert [judge(rises, 1.0, worse).verdict for worse in ("less", "greater")] == ["holds", "fails"]


def test_the_patients_that_are_named_settle_it_four_times_in_five():
    changes = np.array([-1.0, 0.0, 1.0]) + 0.5  # mean 0.5, standard deviation 1
    needed = judge(changes, 1.0).needed
    assert rates(lambda rng, n: rng.normal(0.5, 1, n), needed, 400)["holds"] == pytest.approx(0.8, abs=0.07)


def test_a_share_has_the_exact_interval():
    for count, n in [(0, 6), (3, 20), (9, 9)]:
        found = judge_share(count, n, 0.1)
        assert (found.low, found.high) == pytest.approx(
            proportion.proportion_confint(count, n, method="beta")
        )
    assert [judge_share(*case, 0.1).verdict for case in [(0, 35), (0, 36), (4, 6)]] == [
        "unclear",
        "holds",
        "fails",
    ]
    assert judge_share(0, 6, 0.1).needed == 36


def test_an_unclear_setting_names_the_patients_that_would_settle_the_setting():
    rows = {"slow": judge([0.0, 0.9, 1.8], 1.0), "soon": judge([0.0, 4.0, 8.0], 1.0)}
    (answer,) = answers([found.row("m", "dose=0.5", name) for name, found in rows.items()])
    assert f"about {rows['soon'].needed} patients" in answer.grid["Dose"][0].reason


def test_the_page_and_the_terminal_open_with_the_same_answer(tmp_path):
    changes = {"dose=0.5": [0.1, 0.2, 0.1], "dose=0.25": [3, 3.2, 3.1], "views=1/4": [0, 1.5, 0.3]}
    rows = [judge(x, 1.0).row("<net>", name, "x", partial=name == "dose=0.5") for name, x in changes.items()]
    rows.append(judge([0, 0, 0], 1.0).row("<net>", "dose=0.25", "y"))
    Results("any", {}, verdicts=rows).save(tmp_path)
    sentence, page = str(Results.load(tmp_path)).splitlines()[0], render(tmp_path).read_text()
    assert (
        sentence
        == "In 3 patients, <net> fails at 1 of 3 settings (dose 0.25), holds at 1 and is unclear at 1."
    )
    assert sentence.replace("<net>", "&lt;net&gt;") in page
    assert all(text in page for text in ("✗ fails", "0.5*", "patients would settle it", "3 of 3 beyond it"))
    assert (tmp_path / "verdicts.csv").read_text().startswith("model,setting,metric,verdict,")
