#!/usr/bin/env bash
# Train on a Slurm cluster, with a task per GPU. The run folder and the cache must be on a shared file system.
#
#   sbatch launch/slurm.sh --config criteo --config.data.path=train.txt --workdir runs/criteo
#
# Five minutes before its time is up, the job saves a checkpoint and puts itself back in the queue.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --mem=0
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
trap 'scancel --signal=TERM "$SLURM_JOB_ID"; wait; scontrol requeue "$SLURM_JOB_ID"' USR1
# In Slurm 22.05 and 23.02, srun does not inherit --cpus-per-task.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" "${PYTHON:-python3}" -m gainjax.main train "$@" \
  --config.parallel.coordinator=auto &
wait $!
