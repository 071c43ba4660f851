#!/usr/bin/env bash
# Deals a sweep's scans to N processes here, which take turns at CUDA_VISIBLE_DEVICES, or to N Slurm jobs.
# Usage: launch/sweep.sh processes|slurm N WORKDIR SCANS [FLAGS OF ctjax sweep ...]
#   RESOURCES  more options for sbatch, such as "--gres=gpu:1 --time=24:00:00"
# Give the same command again to resume.
set -euo pipefail
where=${1:?give processes or slurm} count=${2:?give a number} workdir=${3:?give a workdir}
run=(ctjax sweep --workdir "$workdir" "${@:4}")
mkdir -p "$workdir/logs"

submit() {  # the end of the command, options
  read -ra resources <<<"${RESOURCES:-}"
  printf '#!/usr/bin/env bash\n%s%s\n' "$(printf '%q ' "${run[@]}")" "$1" | sbatch --parsable --job-name=ctjax-sweep \
    --kill-on-invalid-dep=yes --output="$workdir/logs/sweep-%j.txt" "${resources[@]}" "${@:2}" | cut -d';' -f1
}

case $where in
slurm)
  shards=$(submit "--shard \$SLURM_ARRAY_TASK_ID/$count" --array="0-$((count - 1))")
  last=$(submit "" --dependency="afterok:$shards")
  echo "Submitted jobs $shards and $last. The last writes $workdir/report.html."
  ;;
processes)
  trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
  IFS=, read -ra gpus <<<"${CUDA_VISIBLE_DEVICES:-}"
  for ((i = 0; i < count; i++)); do
    env ${gpus[*]:+CUDA_VISIBLE_DEVICES=${gpus[i % ${#gpus[@]}]}} "${run[@]}" --shard "$i/$count" &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do wait "$pid"; done
  "${run[@]}"
  ;;
*) echo "Give processes or slurm, not $where." >&2 && exit 2 ;;
esac
