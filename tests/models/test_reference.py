"""The ten recipes against what upstream computed for them."""

import json
import math
import zlib

import numpy as np
import pytest
import yaml

from mindyolo.config.loading import load_config, plain_settings
from mindyolo.config.recipes import SHIPPED
from mindyolo.losses import create_loss
from mindyolo.models import create_model
from mindyolo.runtime.framework import Tensor

RECIPES = [f"yolov5{size}{levels}" for levels in ("", "6") for size in "nsmlx"]
BOXES = [
    [(0, 0.31, 0.42, 0.21, 0.33), (17, 0.68, 0.57, 0.52, 0.61), (79, 0.14, 0.83, 0.13, 0.17)],
    [(3, 0.47, 0.52, 0.83, 0.77), (56, 0.79, 0.22, 0.27, 0.19)],
]


def reference(shared, name):
    return json.loads((shared / "reference" / "recipes" / f"{name}.json").read_text())


def fixed_tensor(name, shape):
    rng, kind = np.random.RandomState(zlib.crc32(name.encode())), name.rpartition(".")[2]
    if kind == "weight":
        return rng.uniform(-1, 1, shape) * math.sqrt(4 / math.prod(shape[1:]))
    return rng.uniform(0.8, 1.2, shape) if kind in ("gamma", "moving_variance") else rng.uniform(-0.1, 0.1, shape)


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_has_upstreams_settings(shared, tmp_path, name):
    facts = reference(shared, name)
    assert (SHIPPED.parent / facts["path"]).is_file()
    (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(facts["settings"]))
    theirs, ours = (plain_settings(load_config(path)) for path in (tmp_path / f"{name}.yaml", f"{name}.yaml"))

    def acting(steps):
        formats = ("resample_segments", "label_norm", "label_pad", "image_norm", "image_transpose")
        nested = lambda step: {"pre_transform": acting(step["pre_transform"])} if "pre_transform" in step else {}  # noqa: E731
        return [step | nested(step) for step in steps if step["func_name"] not in formats]

    for settings in (theirs, ours):
        data = settings.pop("data")
        settings["steps"] = acting(data["train_transforms"]["trans_list"][0]), acting(data["test_transforms"])
        del settings["ms_amp_level"], settings["ms_loss_scaler"]  # ours follow the device
    assert ours == theirs


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "yolov5n")) for name in RECIPES]
)
def test_tensors_outputs_and_loss_match(shared, name):
    facts, config = reference(shared, name), load_config(name)
    network = create_model(config.network, 80, pixel_scale=1)
    parameters = network.named_parameters()
    assert {key: list(value.shape) for key, value in (parameters | network.constants()).items()} == facts["tensors"]
    assert sum(value.size for value in parameters.values() if value.requires_grad) == facts["trainable_values"]

    network.load({key: fixed_tensor(key, value.shape) for key, value in parameters.items()})
    size = facts["input_size"]
    images = Tensor(np.random.RandomState(0).uniform(0, 1, (2, 3, size, size)).astype(np.float32))
    decoded = network.head.decode(network(images)).asnumpy()
    assert list(decoded.shape) == facts["eval"]["shape"]
    for row, values in facts["eval"]["rows"].items():
        np.testing.assert_allclose(decoded[1, int(row), :8], values, rtol=1e-3)

    _, *rows, levels = network.set_train(True).row_outputs(images)
    flat = [row.asnumpy().ravel() for row in rows]
    summary = [(values.mean(), values.std(), values[len(values) // 3]) for values in flat]
    # Single elements of the deepest rows carry the kernels' rounding: 1e-4 on MindSpore 2.7, 1e-3 on 2.10.
    assert (np.abs(np.array(summary) - facts["train_rows"]) < (1e-4, 1e-4, 2e-3)).all()

    loss = create_loss(config.loss, config.network, 80, size)
    labels = [np.array(boxes) * (1, size, size, size, size) for boxes in BOXES]
    items = loss(levels, *map(Tensor, loss.encoder(labels, (size, size), 8))).asnumpy()
    assert items == pytest.approx([facts["loss"]["items"][key] for key in loss.item_names], rel=1e-3)
    assert 2 * items.sum() == pytest.approx(facts["loss"]["total"], rel=1e-3)
