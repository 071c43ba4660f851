import os
import subprocess
import sys

import numpy as np
import pytest

import ctjax
from ctjax.archives.changes import noise_key
from ctjax.cli import main


@pytest.fixture
def series(tmp_path):
    hu = np.where(np.hypot(*np.mgrid[-48:48, -48:48]) < 40, 40, -1000)
    hu = hu + np.random.default_rng(0).normal(0, 8, (4, 96, 96))
    ctjax.write(ctjax.Volume.from_array(hu, (2.5, 2, 2)), tmp_path / "in")
    return tmp_path / "in"


def test_rescan_writes_what_the_library_gives(series, tmp_path):
    options = ["--dose", "0.25", "--fov", "150", "--thickness", "5", "--kernel", "D20", "--seed", "3"]
    assert main(["rescan", str(series), str(tmp_path / "out"), *options]) == 0
    found = ctjax.read(tmp_path / "out")
    expected = ctjax.rescan(
        ctjax.read(series), noise_key(3, ctjax.read(series)), dose=0.25, fov=150, thickness=5, kernel="D20"
    )
    np.testing.assert_array_equal(found.hu, expected.hu.round())
    np.testing.assert_allclose(found.affine, expected.affine, atol=1e-4)
    assert (found.hu.shape, found.thickness_mm, found.header.kernel) == ((2, 96, 96), 5, "D20")


def test_rescan_with_no_options_changes_nothing(series, tmp_path):
    assert main(["rescan", str(series), str(tmp_path / "out.nii.gz")]) == 0
    np.testing.assert_array_equal(ctjax.read(tmp_path / "out.nii.gz").hu, ctjax.read(series).hu)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rescan in out --dose 25", "at most 1"),
        ("rescan in out --kernel sharp", "no kernel 'sharp'"),
        ("rescan in out --thickness 40", "cover only 10 mm"),
        ("rescan in out --seed -1", "--seed must be"),
        ("rescan in out --dose 0.5,25", "at most 1"),
        ("rescan in out --dose 0.1..1", "range is for"),
        ("rescan in out.nii --dose 0.5,0.25", "must be a folder"),
        ("rescan in out.png", "not written"),
        ("rescan in out --labels absent.nii", "must be a mask's file"),
        ("rescan in out --nnunet --dose 0.5", "needs labels"),
        ("rescan in in --overwrite", "is the input"),
        ("rescan absent out", "does not exist"),
        ("denoise in out --model in", "no model.json"),
        ("report in", "no finished run"),
    ],
)
def test_bad_input_gives_one_message_and_writes_nothing(series, words, message, monkeypatch, capsys):
    monkeypatch.chdir(series.parent)
    assert main(words.split()) == 1
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "warning" not in line]
    assert message in line
    assert [path.name for path in series.parent.iterdir()] == ["in"]


def test_each_scan_gets_its_own_noise_and_a_command_repeats(series, tmp_path):
    def added(source, name):
        assert main(["rescan", str(source), str(tmp_path / name), "--dose", "0.5"]) == 0
        return (ctjax.read(tmp_path / name).hu - ctjax.read(source).hu)[:, 30:66, 30:66].ravel()

    first, again, second = added(series, "a"), added(series, "b"), added(tmp_path / "a", "c")
    np.testing.assert_array_equal(first, again)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1
    assert ctjax.read(tmp_path / "c").header.dose_fraction == 0.25


def test_an_array_with_its_spacing_labels_and_preview(series, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", hu := ctjax.read(series).hu)
    np.save("mask.npy", hu > -500)
    assert main(["rescan", "in.npy", "out.npy"]) == 1
    assert "--spacing SLICE ROW COL" in capsys.readouterr().err
    words = "rescan in.npy out.npy --spacing 2.5 2 2 --labels mask.npy --thickness 5 --preview"
    assert main(words.split()) == 0
    np.testing.assert_array_equal(np.load("out_labels.npy"), np.load("out.npy") > -500)
    assert np.load("out.npy").shape == (2, 96, 96)
    assert (tmp_path / "out_preview.html").read_text().count("data:image/png") == 3


def test_index(series, tmp_path):
    assert main(["index", str(series), "--out", str(tmp_path / "manifest.csv")]) == 0
    assert [one.shape for one in ctjax.data.cohort(tmp_path / "manifest.csv")] == [(4, 96, 96)]


def python(code, **environment):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    run = subprocess.run(
        [sys.executable, "-c", code], env=clean | environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return run.stdout.split()


def test_imports_are_lazy_and_set_no_cache():
    heavy = "[name for name in ('jax', 'flax', 'orbax', 'matplotlib') if name in sys.modules]"
    code = f"import sys, ctjax.cli; print(*{heavy}, '|'); ctjax.rescan; print(*{heavy}); import jax"
    assert python(f"{code}; print(jax.config.jax_compilation_cache_dir)") == ["|", "jax", "None"]


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")
def test_the_command_line_keeps_its_compilations(series, tmp_path):
    words = ["rescan", str(series), str(tmp_path / "out"), "--dose", "0.5"]
    python(f"import ctjax.cli; raise SystemExit(ctjax.cli.main({words}))", XDG_CACHE_HOME=str(tmp_path))
    assert list((tmp_path / "ctjax" / "jax").glob("jit_*"))
