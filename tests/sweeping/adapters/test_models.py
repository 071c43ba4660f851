import dataclasses
import functools

import jax.numpy as jnp
import numpy as np
import pytest

import ctjax
from ctjax.data.cache import digest
from ctjax.sweeping.adapters import builtin
from ctjax.sweeping.adapters.answers import IMAGE, NUMBERS, SEGMENTATION, ModelError, as_answer, task_of
from ctjax.sweeping.adapters.loading import load_models
from tests.sweeping.cohorts import rod, scan

VOLUME = scan(0)


@pytest.mark.parametrize(
    ("returned", "task"),
    [
        (rod(0), SEGMENTATION),
        (rod(0)[None, None] * 3.0, SEGMENTATION),
        (jnp.asarray(rod(0), jnp.bfloat16), SEGMENTATION),
        ({"rod": rod(0)}, SEGMENTATION),
        (np.zeros(VOLUME.hu.shape, int), SEGMENTATION),
        (VOLUME, IMAGE),
        (VOLUME.hu.astype(np.int16), IMAGE),
        (3, NUMBERS),
        (np.array([0.2]), NUMBERS),
        ({"a": 1, "b": None}, NUMBERS),
    ],
)
def test_what_is_returned_decides_the_task(returned, task):
    assert task_of(as_answer(returned, VOLUME)) == task


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "NoneType"),
        ("0.5", "type str"),
        ((rod(0), 1), "tuple"),
        ([[1], [1, 2]], "list"),
        ({}, "dict"),
        ({"a": "high"}, "under 'a'"),
        ({"a": 1, "mask": rod(0)}, "not all numbers"),
        (rod(0).T, r"shape \(64, 64, 7\)"),
        (rod(0) * 0.9, "neither labels nor HU"),
        (np.nan, "nan"),
        (VOLUME.hu * np.nan, "NaN"),
    ],
)
def test_what_cannot_be_scored_is_refused(returned, message):
    with pytest.raises(ModelError, match=message):
        as_answer(returned, VOLUME)


def identity(spec):
    return digest(next(iter(load_models(spec, None).values())).identity)


def test_an_edit_to_a_model_its_helper_or_its_weights_shows_and_its_log_does_not(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    files = {
        "mine.py": "import helper_of_mine\ndef f(v): return 'w.pt', 'calls.txt'\n",
        "helper_of_mine.py": "",
        "w.pt": "",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for spec in (
        f"{tmp_path}/mine.py:f",
        ctjax.Command(f"sh {tmp_path}/mine.py {{input}} {tmp_path}/calls.txt"),
    ):
        seen = {identity(spec)}
        for name in (*files, "calls.txt"):
            with (tmp_path / name).open("a") as file:
                file.write("#\n")
            seen.add(identity(spec))
        assert len(seen) == 4


def test_a_closure_and_a_partial_are_known_by_their_values():
    def above(level):
        return lambda volume: volume.hu > level

    assert identity(above(1)) == identity(above(1)) != identity(above(2))
    assert identity(functools.partial(max, key=1)) != identity(functools.partial(max, key=2))


def test_a_model_that_works_in_place_cannot_change_the_scan():
    (model,) = load_models(lambda volume: volume.hu.fill(0), None).values()
    model.ask(volume := scan(0))()
    assert np.array_equal(volume.hu, VOLUME.hu)


def test_the_emphysema_index_counts_the_lungs_alone_even_where_they_are_cut():
    hu = np.full((2, 200, 200), -1000.0)
    hu[:, 30:170, 10:190], hu[:, 50:150, 30:90], hu[:, 50:150, 110:170] = 40, -850, -850
    hu[:, 90:110, 50:80] = -980
    volume = ctjax.Volume.from_array(hu, (2, 1.5, 1.5))
    assert builtin.emphysema(volume)["laa950"] == pytest.approx(5, abs=0.25)
    assert builtin.emphysema(dataclasses.replace(volume, hu=hu[..., 40:]))["laa950"] == pytest.approx(
        600 / 110, abs=0.25
    )
    assert np.isnan(builtin.emphysema(VOLUME)["laa950"])


def test_agatstons_score_weighs_areas_by_their_peaks_and_leaves_bone_out():
    hu = np.zeros((3, 100, 100))
    hu[0, 10:14, 10:15], hu[1, 30:34, 10:14], hu[2, 5, 5], hu[:, 50:, 50:] = 150, 450, 900, 800
    found = builtin.calcium(ctjax.Volume.from_array(hu, (1.5, 0.5, 0.5)))
    assert found == pytest.approx({"agatston": (5 * 1 + 4 * 4) / 2, "calcium_mm3": 9 * 1.5})
