#!/usr/bin/env bash
# Open MPI, on one host or several. Arguments go to train.py:
#   RANKS=16 scripts/launch/mpirun.sh --config yolov5s.yaml --data /data/pets
# For several hosts, HOSTFILE names a file with a line such as "node1 slots=8" for each.
set -euo pipefail

# Unbound, so that the system places each rank's threads and loader workers.
options=(-n "${RANKS:-8}" --bind-to none --oversubscribe)
if [[ -n ${HOSTFILE:-} ]]; then
    options+=(--hostfile "$HOSTFILE")
    # Other hosts start without this shell's environment. Keys for object stores are not sent: set them on each host.
    for name in $(compgen -e); do
        case $name in
            # These describe one host or one rank.
            ASCEND_DEVICE_ID | HCCL_IF_IP | MS_WORKER_IP | MS_NODE_ID | MS_ROLE) ;;
            PATH | LD_LIBRARY_PATH | LD_PRELOAD | PYTHONPATH | OMP_NUM_THREADS) options+=(-x "$name") ;;
            ASCEND_* | TOOLCHAIN_HOME | TBE_* | HCCL_*) options+=(-x "$name") ;;
            CUDA_* | CUDNN_* | NCCL_*) options+=(-x "$name") ;;
            MS_* | GLOG_* | ONEDNN_* | MASTER_ADDR | MASTER_PORT | MINDYOLO_CACHE_DIR) options+=(-x "$name") ;;
        esac
    done
fi
if [[ $(id -u) == 0 ]]; then options+=(--allow-run-as-root); fi
exec mpirun "${options[@]}" python "$(dirname "$(realpath "$0")")/../../train.py" --resume auto "$@"
