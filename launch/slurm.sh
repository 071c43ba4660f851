#!/usr/bin/env bash
# Submits a study to Slurm: an array that prepares, an array that trains, and a job that writes the report.
# Usage: launch/slurm.sh CONFIG[:PRESET] WORKDIR [--config.FIELD=VALUE ...]
#   SHARDS     jobs that prepare the data (16)
#   TRAININGS  jobs that the arms and seeds are dealt to (10); the denoising study has one training
#   NODES      nodes for each of those (1)
#   RESOURCES  more options for sbatch, such as "--gres=gpu:1 --cpus-per-task=8 --time=24:00:00"
# Submit the same command again to resume.
set -euo pipefail
workdir=${2:?give a config and a workdir}
run=$(printf '%q ' ctjax run "$1" --workdir "$workdir" "${@:3}")
shards=${SHARDS:-16} trainings=${TRAININGS:-10} nodes=${NODES:-1}
read -ra resources <<<"${RESOURCES:-}"
mkdir -p "$workdir/logs"

submit() {  # name, command, options
  printf '#!/usr/bin/env bash\n%s\n' "$2" | sbatch --parsable --job-name="ctjax-$1" --kill-on-invalid-dep=yes \
    --output="$workdir/logs/$1-%j.txt" "${resources[@]}" "${@:3}" | cut -d';' -f1
}

train="$run --stage train --shard \$SLURM_ARRAY_TASK_ID/$trainings"
if ((nodes > 1)); then
  # The second node looks the first one up, since on the first its own name may stand for loopback.
  find='first=$(srun --nodes=1 --ntasks=1 --relative=1 getent ahostsv4 "$(scontrol show hostnames | head -n 1)")'
  joined="$train --coordinator \$COORDINATOR --process \$SLURM_PROCID/$nodes"
  train="$find"'; COORDINATOR=${first%% *}:$((20000 + SLURM_JOB_ID % 10000))'
  train+=" srun --export=ALL --kill-on-bad-exit bash -c $(printf %q "$joined")"
fi
prepared=$(submit prepare "$run --stage prepare --shard \$SLURM_ARRAY_TASK_ID/$shards" --array="0-$((shards - 1))")
trained=$(submit train "$train" --array="0-$((trainings - 1))" --nodes="$nodes" --ntasks-per-node=1 \
  --dependency="afterok:$prepared")
reported=$(submit report "$run" --dependency="afterok:$trained")
echo "Submitted jobs $prepared, $trained and $reported. The last writes $workdir/report.html."
