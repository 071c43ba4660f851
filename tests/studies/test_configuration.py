from pathlib import Path

import pytest

from ctjax.studies import load_config


@pytest.mark.parametrize(
    ("field", "text", "value"),
    [
        ("seed", "3", 3),
        ("train.steps", "1e4", 10_000),
        ("baseline.fov_mm", "300", 300.0),
        ("data.root", "007, or (1)", "007, or (1)"),
        ("data.use_pairs", "false", False),
        ("sweep.fov_mm", "200,350.5", (200.0, 350.5)),
        ("sweep.fov_mm", "(200,)", (200.0,)),
        ("sweep.dose", "()", ()),
        ("sweep.fov_mm", (200, 350), (200.0, 350.0)),
        ("sweep.dose", 0.5, (0.5,)),
        ("sweep.every_nth_view", "(2, 4)", (2, 4)),
        ("sweep.interval_mm", "1.5", (1.5,)),
        ("train.steps", 20, 20),
        ("data.root", Path("scans"), "scans"),
        ("denoisers", ["tv", Path("a,b")], ("tv", "a,b")),
        ("denoisers", "cnn, mine:clean", ("cnn", "mine:clean")),
        ("denoisers", "['tv', 'runs/a']", ("tv", "runs/a")),
    ],
)
def test_overrides_take_the_fields_type(field, text, value):
    found = load_config("denoise:quick", {field: text})[field]
    assert repr(found) == repr(value)


def test_the_paper_preset_is_the_papers():
    config = load_config("denoise:paper")
    assert (config.data.train_patients, config.data.test_patients, config.train.patches) == (10, 6, 250_000)
    assert (config.model.features, config.model.blocks, config.train.batch_size) == (128, 6, 20)
    assert 1 + sum(len(config.sweep[name]) for name in ("fov_mm", "kernel", "thickness_mm")) == 19


def test_a_users_file_with_and_without_presets(tmp_path):
    path = tmp_path / "my config.py"
    path.write_text(
        "from ctjax.configs import denoise\ndef get_config(p='cpu'): return denoise.get_config(p)"
    )
    assert load_config(str(path)) == load_config("denoise:cpu")
    assert load_config(f"{path}:paper") == load_config("denoise:paper")


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("denoize", {}, "no config 'denoize': use across, denoise"),
        ("denoise:fast", {}, "no preset 'fast'"),
        ("absent.py", {}, "does not exist"),
        ("denoise", {"data.roots": "x"}, "nearest is 'data.root'"),
        ("denoise", {"train.steps": "many"}, "takes a value like"),
        ("denoise", {"train.steps": "2.5"}, "takes a value like"),
        ("denoise", {"train.steps": (1, 2)}, "takes a value like"),
        ("denoise", {"train.steps": "1e999"}, "takes a value like"),
    ],
)
def test_refusals(name, overrides, message):
    with pytest.raises((ValueError, OSError), match=message):
        load_config(name, overrides)
