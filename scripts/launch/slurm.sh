#!/usr/bin/env bash
# A Slurm batch job, with a task for each device. Arguments go to `mindyolo train`:
#   sbatch scripts/launch/slurm.sh --config yolov5s.yaml --data /data/pets
# Two minutes before its time is up the run saves and stops. Submit it again, and it goes on.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
set -euo pipefail

exec srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" python -m mindyolo train --resume auto "$@"
