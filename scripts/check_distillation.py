"""Trains a student with and without a teacher, on the same batches, and compares their last weights.

    python scripts/check_distillation.py ../shared/data/bccd runs/teacher/weights/last.ckpt [--seeds 2 3 4]

The student is YOLOv5n at half its width, unless --config and --width say otherwise.
"""

import argparse
import statistics
import sys
import tempfile

import mindyolo


def scores(arguments: argparse.Namespace, seed: int) -> dict[str, float]:
    models = [{"name": "alone"}, {"name": "distilled", "teacher": arguments.teacher}]
    settings = {"data": arguments.data, "img_size": 320, "per_batch_size": 8, "epochs": arguments.epochs, "seed": seed}
    settings |= {"network.width_multiple": arguments.width, "run_eval": True, "run_eval_interval": arguments.epochs}
    with tempfile.TemporaryDirectory() as folder:
        run = mindyolo.train(arguments.config, models=models, save_dir=arguments.save_dir or folder, **settings)
    return {name: member.scores["map"] for name, member in run.members.items() if member.scores}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("teacher")
    parser.add_argument("--config", default="yolov5n")
    parser.add_argument("--width", type=float, default=0.125)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seeds", type=int, nargs="+", default=[2, 3, 4])
    parser.add_argument("--save_dir", help="keep the runs here")
    arguments = parser.parse_args()
    found = [scores(arguments, seed) for seed in arguments.seeds]
    means = {}
    for name in found[0]:
        means[name] = statistics.mean(each[name] for each in found)
        print(f"{name:<10} mAP {means[name]:.3f}, the mean of {', '.join(f'{each[name]:.3f}' for each in found)}")
    return 0 if means["distilled"] > means["alone"] else 1


if __name__ == "__main__":
    sys.exit(main())
