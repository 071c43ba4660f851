#!/usr/bin/env bash
# Runs a study in N processes on this machine, one a GPU where there are GPUs. They share each batch.
# Usage: launch/processes.sh N CONFIG[:PRESET] WORKDIR [--config.FIELD=VALUE ...]
set -euo pipefail
count=${1:?give the number of processes}
run=(ctjax run "${2:?give a config, such as triage:paper}" --workdir "${3:?give a workdir}" "${@:4}")
IFS=, read -ra gpus <<<"${CUDA_VISIBLE_DEVICES:-}"
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
trap 'kill -9 $(jobs -p) 2>/dev/null || true' EXIT  # the others would wait for one that failed

together() {  # the arguments, then I/N
  local pids=()
  for ((i = 0; i < count; i++)); do
    CUDA_VISIBLE_DEVICES=${gpus[i]:-$i} "${run[@]}" "$@" "$i/$count" &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do wait "$pid"; done
}

together --stage prepare --shard
together --stage train --coordinator "127.0.0.1:$port" --process
"${run[@]}"
