#!/usr/bin/env bash
# Installs everything, draws a small dataset, trains on two CPU ranks, then scores, exports and uses the result.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh mpi

SECONDS=0
out=${1:-runs/demo-$(date +%Y.%m.%d-%H.%M.%S)}
python scripts/draw_dataset.py "$out/shapes"

mpi=(mpirun -n 2 --oversubscribe)
if [[ $(id -u) == 0 ]]; then mpi+=(--allow-run-as-root); fi
"${mpi[@]}" python train.py --config scripts/demo.yaml --data "$out/shapes" --save_dir "$out" --name train
python eval.py --weight "$out/train/weights/best.ckpt" --device_target CPU --save_dir "$out" --name eval
mindyolo export --weight "$out/train/weights/best.ckpt" --format onnx --save_dir "$out" --name model
mindyolo predict --weight "$out/model.onnx" "$out/shapes/images/val" --save_dir "$out" --name predict

cat <<END

The demo took $SECONDS s. Its results are in $out:
  train/weights/best.ckpt   the trained weights
  train/report.html         the scores, curves and pictures: open it in a browser
  eval/eval.json            the final scores
  model.onnx                the export
  predict/detect_results/   what it finds in the validation images
END
