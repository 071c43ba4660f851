import os
import subprocess
from pathlib import Path

import pytest

from ctjax.data import read_csv
from tests.sweeping.cohorts import nnunet

LAUNCHER = Path(__file__).parents[2] / "launch" / "sweep.sh"
SBATCH = """#!/usr/bin/env bash
# Runs each job at once, and an array's in turn.
script=$(cat) last=0
for word; do [[ $word == --array=* ]] && last=${word##*-}; done
for ((i = 0; i <= last; i++)); do SLURM_ARRAY_TASK_ID=$i bash -c "$script" >&2 || exit; done
echo 7
"""


@pytest.mark.slow
@pytest.mark.parametrize("where", ["processes", "slurm"])
def test_shards_share_the_scans_and_the_last_run_only_reports(tmp_path, where):
    (tmp_path / "sbatch").write_text(SBATCH)
    (tmp_path / "sbatch").chmod(0o755)
    (tmp_path / "my model.py").write_text(
        "def f(v):\n    open('calls', 'a').write('x')\n    return v.hu > 340\n"
    )
    words = [LAUNCHER, where, "2", "run", nnunet(tmp_path / "data", 5), "--model", "my model.py:f"]
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    subprocess.run([*words, "--vary", "dose=0.5"], cwd=tmp_path, env=environment, check=True, timeout=600)
    assert {(row["verdict"], row["n"]) for row in read_csv(tmp_path / "run/verdicts.csv")} == {("holds", "5")}
    assert len((tmp_path / "calls").read_text()) == 5 * 2 + 2  # each further process tries the model once
