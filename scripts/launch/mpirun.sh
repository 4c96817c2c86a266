#!/usr/bin/env bash
# Open MPI, on one host or several. Arguments go to train.py:
#   RANKS=16 scripts/launch/mpirun.sh --config yolov5s.yaml --data /data/pets
# For several hosts, HOSTFILE names a file with a line such as "node1 slots=8" for each.
set -euo pipefail

# Unbound, so that a rank's loader workers are not held to its one core.
options=(-n "${RANKS:-8}" --bind-to none --oversubscribe)
if [[ -n ${HOSTFILE:-} ]]; then options+=(--hostfile "$HOSTFILE" -x PATH -x LD_LIBRARY_PATH); fi
if [[ $(id -u) == 0 ]]; then options+=(--allow-run-as-root); fi
exec mpirun "${options[@]}" python "$(dirname "$(realpath "$0")")/../../train.py" --resume auto "$@"
