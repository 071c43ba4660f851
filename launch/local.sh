#!/usr/bin/env bash
# Runs a study on all of this machine's devices, and keeps its output in WORKDIR/log.txt.
# Usage: launch/local.sh CONFIG[:PRESET] WORKDIR [--config.FIELD=VALUE ...]
set -euo pipefail
config=${1:?give a config, such as denoise:quick}
workdir=${2:?give a workdir}
mkdir -p "$workdir"
ctjax run "$config" --workdir "$workdir" "${@:3}" 2>&1 | tee -a "$workdir/log.txt"
