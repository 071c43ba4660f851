"""Nothing is left of a write that was stopped, and a full disk is named."""

import resource
import signal
import subprocess
import sys

import pytest
from numpy.testing import assert_array_equal

from ctjax.data import Volume, read, write, write_csv
from ctjax.data.drafts import new_scan
from tests.data import scans

VOLUME = Volume.from_array(scans.body(), (2, 1, 1))
KILLED = """
import os, pathlib, sys
from ctjax.data.drafts import new_scan
rename = pathlib.Path.rename
def fatal(old, new):
    rename(old, new)
    if new.name == sys.argv[2]:
        os._exit(9)
pathlib.Path.rename = fatal
with new_scan(pathlib.Path(sys.argv[1])) as draft:
    (draft / "00009.dcm").write_bytes(bytes(128) + b"DICM")
    if sys.argv[2] == "early":
        os._exit(9)
    if sys.argv[2] == "sigterm":
        os.kill(os.getpid(), 15)
"""


@pytest.mark.parametrize("moment", ["early", "old", "out"])
def test_a_rerun_clears_what_a_killed_run_left_and_loses_nothing(tmp_path, moment):
    write(VOLUME, out := tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    assert subprocess.run([sys.executable, "-c", KILLED, out, moment], check=False).returncode == 9
    assert list(tmp_path.glob(".partial-*"))
    write(VOLUME.take([0, 1]), out, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert_array_equal(read(out).hu, VOLUME.hu[:2])
    assert (out / "notes.txt").read_text() == "mine"


def test_sigterm_leaves_no_draft(tmp_path):
    assert (
        subprocess.run([sys.executable, "-c", KILLED, tmp_path / "out", "sigterm"], check=False).returncode
        == 143
    )
    assert list(tmp_path.iterdir()) == []


def test_a_live_runs_draft_is_left_alone(tmp_path):
    with new_scan(tmp_path / "a.nii") as draft:
        draft.write_text("first")
        with pytest.raises(OSError, match="Another run is writing"):
            write(VOLUME, tmp_path / "a.nii")
    assert (tmp_path / "a.nii").read_text() == "first"


@pytest.mark.parametrize(
    "name", ["out", "out.nii.gz", "out.nrrd", "out.mha", "out.mhd", "out.npy", "out.csv"]
)
def test_a_full_disk_names_the_path(tmp_path, name):
    write(VOLUME, tmp_path / "warm" / "a.mha")  # imports may write files of their own
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        with pytest.raises(OSError, match=f"{name} could not be written"):
            write_csv(tmp_path / name, [{"a": "b" * 9000}]) if "csv" in name else write(
                VOLUME, tmp_path / name
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [path.name for path in tmp_path.iterdir()] == ["warm"]
