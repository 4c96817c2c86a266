#!/usr/bin/env bash
# MindSpore's own launcher. Run it on each host; arguments go to train.py:
#   NODES=2 NODE=0 MASTER_ADDR=10.0.0.1 scripts/launch/msrun.sh --config yolov5s.yaml --data /data/pets
set -euo pipefail

ranks=${RANKS:-8}  # on each host
exec msrun --join True --worker_num $((ranks * ${NODES:-1})) --local_worker_num "$ranks" --node_rank "${NODE:-0}" \
    --master_addr "${MASTER_ADDR:-127.0.0.1}" --master_port "${MASTER_PORT:-8118}" --log_dir msrun_log \
    "$(dirname "$(realpath "$0")")/../../train.py" --resume auto "$@"
