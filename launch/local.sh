#!/usr/bin/env bash
# Runs a study on all of this machine's devices, and keeps its output in WORKDIR/log.txt.
# Usage: launch/local.sh CONFIG[:PRESET] WORKDIR [--config.FIELD=VALUE ...]
set -euo pipefail
config=${1:?give a config, such as denoise:quick}
workdir=${2:?give a workdir}
# XLA maps its working memory anew at each step on a CPU, and huge pages make that cheaper.
export GLIBC_TUNABLES=${GLIBC_TUNABLES:-glibc.malloc.hugetlb=1}
mkdir -p "$workdir"
ctjax run "$config" --workdir "$workdir" "${@:3}" 2>&1 | tee -a "$workdir/log.txt"
