"""Time of a whole train step on a fixed batch, beside MindSpore running only the network's forward and backward pass.

    python benchmarks/step.py --config yolov5n.yaml --img_size 320 --batch 8

With ONEDNN_MAX_CPU_ISA=ALL it shows what the step costs on an AVX-512 host without our cap on oneDNN.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np

from mindyolo import build
from mindyolo.config.loading import load_config
from mindyolo.data.batches import Batch
from mindyolo.optim.schedule import Rates
from mindyolo.runtime.device import select_device
from mindyolo.runtime.framework import Tensor, ms
from mindyolo.runtime.layout import Layout

CLASSES, BOXES, CAPACITY = 80, 28, 96  # about what a mosaic of COCO holds


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--config", default="yolov5n.yaml")
    parser.add_argument("--img_size", type=int, default=320)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    size, count, rng = arguments.img_size, arguments.batch, np.random.default_rng(0)
    config = load_config(arguments.config, {"img_size": size})
    target = select_device(config, Layout())
    config = build.resolve_precision(config, target)

    step = build.create_step(config, CLASSES, count, target, 1, lambda what, kind: None)
    step.load(step.network.initial_tensors(0))
    places = rng.uniform([0, 0.2, 0.2, 0.02, 0.02], [CLASSES, 0.8, 0.8, 0.4, 0.4], (count, BOXES, 5))
    labels = list(np.floor(places * [1, size, size, size, size]))
    images = rng.integers(0, 256, (count, 3, size, size), np.uint8)
    batch = Batch(images, step.loss.encoder(labels, (size, size), CAPACITY), 0)

    def ours() -> None:
        step.accumulate(batch)
        step.update(Rates(0.001, 0.001, 0.9))
        step.losses()

    network = build.create_eval_network(config, CLASSES).set_train(True)
    network.load(network.initial_tensors(0))
    gradient = ms.jit(ms.grad(network, None, network.trainable_params()))

    def peer() -> None:
        gradient(Tensor(images))[0].asnumpy()

    first = timed(ours), timed(peer)
    pairs = [(timed(ours), timed(peer)) for _ in range(arguments.steps)]  # in turns, so that both meet the same load
    whole, alone = (statistics.median(column) for column in zip(*pairs, strict=True))
    print(f"{config.recipe_name}, {count} images of {size} px, {target}")
    print(f"  whole step     {whole:.2f} s, the first {first[0]:.1f} s")
    print(f"  network alone  {alone:.2f} s, the first {first[1]:.1f} s")
    print(f"  ratio          {whole / alone:.2f}, the first {first[0] / first[1]:.2f}")


if __name__ == "__main__":
    main()
