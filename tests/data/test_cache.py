import dataclasses
import gc
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ctjax.data import cache, cached

ARRAYS = {"hu": np.arange(24, dtype=np.float16).reshape(2, 3, 4).T, "n": np.int8(3), "none": np.zeros((0, 2))}


@dataclasses.dataclass
class Setting:
    dose: float


def never():
    raise AssertionError("computed again")


def test_an_entry_is_computed_once(tmp_path):
    first = cached(tmp_path, ("k", {"a": 1, "b": (2.0, None)}), lambda: ARRAYS)
    second = cached(tmp_path, ["k", {"b": [np.float32(2), None], "a": 1}], never)
    for name, array in ARRAYS.items():
        assert_array_equal(first[name], array, strict=True)
        assert_array_equal(second[name], array, strict=True)
    assert not second["hu"].flags.writeable


def test_each_key_has_its_own_entry(tmp_path, monkeypatch):
    long = np.zeros(5000)
    keys = [
        1,
        "1",
        ("a", "bc"),
        ("ab", "c"),
        Setting(0.25),
        Setting(0.5),
        long,
        long + np.eye(1, 5000, 2500)[0],
    ]
    assert [cached(tmp_path, key, lambda k=k: {"k": k})["k"] for k, key in enumerate(keys)] == list(range(8))
    monkeypatch.setattr(cache, "code_version", lambda: "another")
    assert cached(tmp_path, 1, lambda: {"k": 99})["k"] == 99
    with pytest.raises(ValueError, match="function cannot be part of a cache key"):
        cached(tmp_path, [never], never)


@pytest.mark.parametrize("length", [0, 10, -1])
def test_an_entry_cut_short_is_computed_again(tmp_path, length):
    cached(tmp_path, "k", lambda: {"x": np.arange(100)})
    (path,) = tmp_path.glob("*/*")
    path.write_bytes(path.read_bytes()[:length])
    assert cached(tmp_path, "k", lambda: {"x": 5})["x"] == 5


def test_an_entry_with_any_byte_changed_or_under_another_name_is_computed_again(tmp_path):
    cached(tmp_path, "k", lambda: ARRAYS)
    (path,) = tmp_path.glob("*/*")
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        assert cached(tmp_path, "k", lambda: {"x": 5}).keys() == {"x"}
    cached(tmp_path / "other", "other", lambda: ARRAYS)
    next(tmp_path.glob("other/*/*")).replace(path)
    assert cached(tmp_path, "k", lambda: {"x": 5}).keys() == {"x"}


def test_the_version_follows_the_code_that_computes(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "data" / "cache.py"))
    versions = []
    for name, text in (("physics/a.py", "1"), ("report/a.py", "1"), ("physics/a.py", "2")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        versions.append(cache.code_version.__wrapped__())
    assert versions[0] == versions[1] != versions[2]


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="counts Linux's descriptors and mappings")
def test_entries_hold_no_descriptors_and_no_memory(tmp_path):
    cached(tmp_path, "k", lambda: {"x": np.arange(25_000)})
    before = len(list(Path("/proc/self/fd").iterdir()))
    tracemalloc.start()
    views = [cached(tmp_path, "k", never)["x"][1000:] for _ in range(2000)]  # 400 MB in all
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    gc.collect()
    assert peak < 20e6
    assert len(list(Path("/proc/self/fd").iterdir())) < before + 10
    assert views[0][0] == 1000
    del views
    gc.collect()
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
