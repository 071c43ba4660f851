import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import ctjax
from ctjax.data import DataWarning
from ctjax.sweeping.adapters.answers import ModelError, as_answer
from ctjax.sweeping.adapters.scratch import scratch
from ctjax.sweeping.scoring.masks import mask_of
from tests.sweeping.cohorts import bright, nnunet, rod, scan, sweep, verdicts

LOAD = "import sys, os, json, nibabel as nib, numpy as np\n"
ONE = LOAD + "image, out = nib.load(sys.argv[1]), sys.argv[2]\nhu = image.get_fdata()\n"
ONE += "def save(x, to=out, affine=image.affine): nib.save(nib.Nifti1Image(x.astype('f4'), affine), to)\n"


def command(folder, code, places="{input} {output}", **options):
    (folder / "tool.py").write_text(code)
    return ctjax.Command(f"'{sys.executable}' '{folder}/tool.py' {places}", **options)


def answer(folder, program, volume=None):
    volume = volume or ctjax.read(next(nnunet(folder / "data", 1).glob("imagesTr/*")))
    with scratch(folder) as temporary:
        found = as_answer(program.asker(temporary)(volume)(), volume)
        assert [path.name for path in temporary.folder.iterdir()] == [".lock"]
    return found


@pytest.mark.parametrize(
    "code",
    [
        "assert hu.shape == (7, 64, 64) and nib.aff2axcodes(image.affine) == ('S', 'R', 'A'); save(hu > 340)",
        "save(hu > 340, affine=np.eye(4))",
        "nib.save(nib.as_closest_canonical(nib.Nifti1Image((hu > 340).astype('u1'), image.affine)), out)",
        "fine = np.diag([1/3, 1, 1, 1]); fine[0, 3] = -1/3\n"
        "save((hu > 340).repeat(3, 0), affine=image.affine @ fine)",
    ],
)
def test_a_command_gets_the_sources_order_and_its_mask_is_put_back(tmp_path, code):
    assert np.array_equal(answer(tmp_path, command(tmp_path, ONE + code)).layers[0], rod(0))


def test_a_folder_of_masks_may_overlap(tmp_path):
    code = "os.mkdir(out); save(hu > 340, out + '/rod.nii.gz'); save(hu > -500, out + '/body.nii.gz')"
    masks = answer(tmp_path, command(tmp_path, ONE + code))
    assert np.array_equal(mask_of(masks, "rod"), rod(0)) and np.array_equal(
        mask_of(masks, "body"), scan(0).hu > -500
    )


def test_an_image_and_numbers_come_back(tmp_path):
    assert np.array_equal(answer(tmp_path, command(tmp_path, ONE + "save(hu + 0.5)")), scan(0).hu + 0.5)
    assert answer(tmp_path, ctjax.Command("""sh -c 'echo {\\"x\\": 2} > $0' {output} {input}""")) == {"x": 2}
    assert answer(tmp_path, ctjax.Command("sh -c 'echo working; echo 0.7' {input}")) == {"score": 0.7}


def test_a_tilted_scan_gets_its_mask_back(tmp_path):
    plain = scan(0)
    tilted = ctjax.Volume(plain.hu, plain.positions_mm + np.outer(range(7), [0, 3, 0]), 2, (3, 3))
    assert np.array_equal(
        answer(tmp_path, command(tmp_path, ONE + "save(hu > 340)"), tilted).layers[0], rod(0)
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sh -c 'echo no GPU >&2; exit 4' {input} {output}", "status 4: no GPU"),
        ("true {input} {output} ; touch MARK", "wrote no output"),
        ("sh -c 'echo junk > $0' {output} {input}", "cannot be used"),
        ("sh -c 'sleep 60' {input} {output}", "time limit of 0.5 s"),
    ],
)
def test_a_failure_says_why_and_no_shell_is_used(tmp_path, line, message):
    with pytest.raises(ModelError, match=message):
        answer(tmp_path, ctjax.Command(line.replace("MARK", str(tmp_path / "mark")), timeout_s=0.5), scan(0))
    assert not (tmp_path / "mark").exists()


MANY = (
    LOAD
    + """
names = sorted(os.listdir(sys.argv[1]))
print(len(names), file=open(sys.argv[3], "a"))
for name in names:
    image = nib.load(f"{sys.argv[1]}/{name}")
    assert name.endswith("_0000.nii.gz") and (len(sys.argv) < 5 or name != sys.argv[4])
    mask = nib.Nifti1Image((image.get_fdata() > 340).astype("u1"), image.affine)
    nib.save(mask, f"{sys.argv[2]}/{name.replace('_0000.', '.')}")
json.dump({"labels": {}}, open(f"{sys.argv[2]}/dataset.json", "w"))
"""
)


def test_a_batch_is_one_call_and_scores_as_the_function_does(tmp_path):
    tool = command(tmp_path, MANY, f"{{input_dir}} {{output_dir}} {tmp_path}/calls")
    vary = {"dose": 0.25, "fov": 100}
    results = sweep({"a": tool, "b": bright}, nnunet(tmp_path / "data"), vary=vary, workdir=tmp_path / "run")
    a, b = ([row | {"model": ""} for row in results.rows if row["model"] == name] for name in "ab")
    assert a == b and len(a) > 25 and (tmp_path / "calls").read_text().split() == ["1", "8"]
    assert not list((tmp_path / "run").glob(".scratch*"))


@pytest.mark.slow
def test_a_scan_that_ends_a_batch_loses_no_other(tmp_path):
    tool = command(tmp_path, MANY, f"{{input_dir}} {{output_dir}} {tmp_path}/calls case_000004_0000.nii.gz")
    with pytest.warns(DataWarning, match="failed on p1 at dose=0.25"):
        results = sweep(tool)
    assert sorted(results.by_subject("tool.py", "dose=0.25", "dice:1")) == ["p0", "p2", "p3"]
    assert verdicts(results)["dose=0.25", "model_failed"] == "fails"


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_kill_leaves_no_scan_and_no_program(tmp_path):
    code = f"""
import pathlib, numpy, ctjax
from ctjax.sweeping.adapters.scratch import scratch
program = ctjax.Command("sh -c 'echo $$ > {tmp_path}/pid; exec sleep 60' {{input}}")
with scratch(pathlib.Path("{tmp_path}")) as temporary:
    program.asker(temporary)(ctjax.Volume.from_array(numpy.zeros((2, 8, 8)), (1, 1, 1)))()
"""
    with subprocess.Popen([sys.executable, "-c", code], start_new_session=True) as process:
        wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        with scratch(tmp_path):  # which must leave a living sweep's folder alone
            assert list(tmp_path.rglob("*.nii.gz"))
        os.killpg(process.pid, signal.SIGKILL)
    status = Path(f"/proc/{int((tmp_path / 'pid').read_text())}/cmdline")
    wait_for(lambda: not list(tmp_path.glob(".scratch*")) and not (status.exists() and status.read_bytes()))


def test_what_a_power_cut_left_goes_with_the_next_run(tmp_path):
    (tmp_path / ".scratch-old").mkdir()
    (tmp_path / ".scratch-old/.lock").touch()
    with scratch(tmp_path):
        assert not (tmp_path / ".scratch-old").exists()
