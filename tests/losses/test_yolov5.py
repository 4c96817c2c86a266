"""The loss against a slow, literal one that is written with loops and a target map."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mindyolo.config.load import load_config
from mindyolo.data.box_capacity import BoxCapacity
from mindyolo.jobs.build import create_config_loss
from mindyolo.models.heads.anchored import YOLOv5Head
from mindyolo.models.layers.primitives import LayerOptions
from mindyolo.runtime.ms import Tensor, ms
from mindyolo.tasks.detect.targets import AnchorMatcher
from tests.families import instances_of, target_tensors

SHAPE = (64, 96)


def loss_of(config, nc):
    network = config.network
    return create_config_loss(
        config, YOLOv5Head(LayerOptions(), [8] * len(network.stride), nc, network.anchors, network.stride)
    )


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def ciou(a, b):
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = ((x - w / 2, y - h / 2, x + w / 2, y + h / 2) for x, y, w, h in (a, b))
    shared = max(min(ax2, bx2) - max(ax1, bx1), 0) * max(min(ay2, by2) - max(ay1, by1), 0)
    iou = shared / (a[2] * a[3] + b[2] * b[3] - shared)
    hull = (max(ax2, bx2) - min(ax1, bx1)) ** 2 + (max(ay2, by2) - min(ay1, by1)) ** 2
    v = 4 / math.pi**2 * (math.atan(b[2] / b[3]) - math.atan(a[2] / a[3])) ** 2
    return iou - math.dist(a[:2], b[:2]) ** 2 / hull - v * v / (v + 1 - iou)


def entropy(logits, targets, weight, gamma):
    p = sigmoid(logits)
    loss = -weight * targets * np.log(p) - (1 - targets) * np.log(1 - p)
    focal = (0.25 * targets + 0.75 * (1 - targets)) * (1 - targets * p - (1 - targets) * (1 - p)) ** gamma
    return loss * focal if gamma else loss


def literal_loss(outputs, labels, config, nc):
    keys = config.loss
    totals = np.zeros(3)
    for output, stride, anchors, balance in zip(outputs, (8, 16, 32), config.network.anchors, (4, 1, 0.4), strict=True):
        output = output.astype(float).reshape(len(labels), 3, 5 + nc, *output.shape[2:])
        target = np.zeros_like(output[:, :, 4])
        boxes = []
        classes = []
        objects = [(image, row) for image, rows in enumerate(labels) for row in rows]
        steps = ((0, 0), (-1, 0), (0, -1), (1, 0), (0, 1))
        for (dx, dy), anchor, (image, row) in itertools.product(steps, range(3), objects):
            x, y, w, h = row[1:] / stride
            aw, ah = np.array(anchors[2 * anchor : 2 * anchor + 2]) / stride
            column = int(x) + dx
            line = int(y) + dy
            near = abs(x - column - 0.5) < 1 and abs(y - line - 0.5) < 1
            inside = 0 <= column < output.shape[4] and 0 <= line < output.shape[3]
            if near and inside and max(w / aw, aw / w, h / ah, ah / h) < 4:
                raw = output[image, anchor, :, line, column]
                s = 2 * sigmoid(raw[:4])
                overlap = ciou((s[0] - 0.5 + column, s[1] - 0.5 + line, s[2] ** 2 * aw, s[3] ** 2 * ah), (x, y, w, h))
                boxes.append(1 - overlap)
                target[image, anchor, line, column] = max(overlap, 0)
                wanted = np.where(np.arange(nc) == row[0], 1 - keys.label_smoothing / 2, keys.label_smoothing / 2)
                if nc > 1:
                    classes.append(entropy(raw[5:], wanted, keys.cls_pw, keys.fl_gamma).mean())
        objectness = entropy(output[:, :, 4], target, keys.obj_pw, keys.fl_gamma).mean() * balance
        totals += (np.mean(boxes or [0]), objectness, np.mean(classes or [0]))
    return totals * (keys.box, keys.obj, keys.cls)


def random_outputs(rng, nc, spread=1.5):
    return [
        rng.normal(0, spread, (2, 3 * (5 + nc), SHAPE[0] // s, SHAPE[1] // s)).astype(np.float32) for s in (8, 16, 32)
    ]


@settings(derandomize=True, max_examples=12, deadline=None)
@given(
    seed=st.integers(0, 10**6),
    nc=st.sampled_from([1, 4]),
    keys=st.sampled_from([{}, {"label_smoothing": 0.1, "cls_pw": 2, "obj_pw": 0.5}, {"fl_gamma": 1.5}]),
)
def test_loss_equals_the_literal_one(seed, nc, keys):
    rng = np.random.default_rng(seed)
    config = load_config("yolov5n", {"loss": keys})
    labels = [
        np.c_[rng.integers(0, nc, n), rng.uniform(0, SHAPE[::-1], (n, 2)), rng.uniform(3, 70, (n, 2))] for n in (12, 1)
    ]
    outputs = random_outputs(rng, nc)
    loss = loss_of(config, nc)
    items = loss(tuple(map(Tensor, outputs)), target_tensors(loss, labels, SHAPE, BoxCapacity(12))).asnumpy()
    np.testing.assert_allclose(items, literal_loss(outputs, labels, config, nc), rtol=1e-4)


@pytest.mark.parametrize("spread", [1, 200])
@pytest.mark.parametrize("boxes", [[], [(0, 20, 20, 5, 6)]], ids=["no boxes", "one level only"])
def test_loss_and_gradient_are_finite(boxes, spread):
    config = load_config("yolov5n")
    loss = loss_of(config, 3)
    targets = target_tensors(loss, [boxes] * 2, SHAPE, BoxCapacity(8))
    outputs = [Tensor(output) for output in random_outputs(np.random.default_rng(0), 3, spread)]
    items, gradients = ms.value_and_grad(lambda *levels: loss(levels, targets), (0, 1, 2))(*outputs)
    assert all(np.isfinite(tensor.asnumpy()).all() for tensor in (items, *gradients))
    assert (items.asnumpy() > 0).tolist() == [bool(boxes), True, bool(boxes)]


def test_matching_by_hand():
    matcher = AnchorMatcher(np.array([[(16.0, 8.0), (100.0, 100.0)]]), (8,), 4)
    targets = matcher(instances_of([[], [(2, 18, 30, 16, 24)]]), (32, 48), BoxCapacity(1))
    # Its cell is (2, 3), in the bottom row of a 6 by 4 grid; so of its neighbours only the left one exists.
    first_three = {name: values[..., 0, :3].T.tolist() for name, values in targets.items()}
    assert first_three == {
        "planes": [2, 2, 0],
        "cells": [20, 19, 0],
        "classes": [2, 2, 0],
        "boxes": [[0.25, 0.75, 2, 3], [1.25, 0.75, 2, 3], [0, 0, 1, 1]],
        "anchors": [[2, 1], [2, 1], [1, 1]],
        "valid": [1, 1, 0],
        "sets_objectness": [1, 1, 0],
    }
    assert targets["valid"].sum() == 2


def test_gains_are_scaled_only_on_request():
    for scaled, expected in ((False, (0.05, 1, 0.5)), (True, (0.0375, 0.1875, 0.09375))):
        config = load_config("yolov5n6", {"loss.scale_gains": scaled, "img_size": 320})
        assert loss_of(config, 20).gains == pytest.approx(expected)
