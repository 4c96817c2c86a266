#!/usr/bin/env bash
# The command of a ModelArts job with a custom image, which the platform runs once on each node:
#   bash $MA_JOB_DIR/mindyolo/scripts/launch/modelarts.sh --config yolov5s.yaml \
#       --data_url obs://bucket/pets --train_url obs://bucket/runs
# train.py starts a rank on each card. With a preset image, make train.py the boot file in place of this.
set -eo pipefail

for cann in /usr/local/Ascend/{cann,ascend-toolkit}/set_env.sh; do
    if [[ -f $cann ]]; then
        source "$cann"
        break
    fi
done
exec python "$(dirname "$(realpath "$0")")/../../train.py" "$@"
