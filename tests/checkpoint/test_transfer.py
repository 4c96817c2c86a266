from pathlib import Path

import numpy as np
import pytest

from mindyolo.checkpoint.transfer import fit_weights, load_momentum
from mindyolo.checkpoint.weights import Weights
from mindyolo.config.load import load_config
from mindyolo.errors import InputError
from mindyolo.models import create_model
from mindyolo.runtime.ms import Tensor, ms
from tests.running import TINY

BIAS = "model.model.3.m.0.bias"
STEM = "model.model.0.conv.weight"


def network(classes, **settings):
    return create_model(load_config(TINY, settings).network, classes)


def stored(names, **settings):
    net = network(len(names), **settings)
    tensors = net.initial_tensors(1) | net.constants()
    tensors[BIAS] = np.arange(len(tensors[BIAS]), dtype=np.float32)
    return Weights(Path("old.ckpt"), tensors, {"names": names, "settings": {"recipe_name": "wide"}})


def fitted(weights, names, strict=True, training=True):
    net = network(len(names))
    initial = net.initial_tensors(2)
    return fit_weights(weights, net, initial, names, strict=strict, training=training), initial


def test_other_classes_keep_the_boxes_and_the_classes_of_the_same_name(caplog):
    weights = stored(["cat", "dog", "bird"])
    tensors, initial = fitted(weights, ["fox", "cat"])
    assert tensors[BIAS].tolist() == [0, 1, 2, 3, 4, initial[BIAS][5], 5, 8, 9, 10, 11, 12, initial[BIAS][12], 13]
    np.testing.assert_array_equal(tensors[STEM], weights.tensors[STEM])
    assert "trained on 3 classes and this run has 2: the class outputs of 1 were reset" in caplog.text


def test_a_backbone_alone_loads_for_training_only():
    weights = stored(["cat"])
    backbone = Weights(weights.path, {k: v for k, v in weights.tensors.items() if k.split(".")[2] in "01"}, {})
    tensors, initial = fitted(backbone, ["cat"])
    np.testing.assert_equal(tensors, initial | backbone.tensors)
    with pytest.raises(InputError, match="not in the file"):
        fitted(backbone, ["cat"], training=False)


def test_any_other_mismatch_is_an_error_unless_asked_for(caplog):
    with pytest.raises(InputError, match=r"old\.ckpt does not fit.*another shape.*It holds wide"):
        fitted(stored(["cat"], **{"network.width_multiple": 2}), ["cat"])
    weights = stored(["cat"])
    del weights.tensors[STEM]
    with pytest.raises(InputError, match=f"not in the file: {STEM}"):
        fitted(weights, ["cat"])
    tensors, initial = fitted(weights, ["cat"], strict=False)
    assert (tensors[STEM] == initial[STEM]).all()
    assert STEM in caplog.text


def test_weights_with_nan_are_refused():
    weights = stored(["cat"])
    weights.tensors[BIAS][0] = np.nan
    with pytest.raises(InputError, match=f"Inf or NaN in {BIAS}"):
        fitted(weights, ["cat"])


def test_upstreams_momentum_file(tmp_path):
    path = tmp_path / "optim.ckpt"
    like = {BIAS: np.zeros(2)}
    ms.save_checkpoint([{"name": f"moments.{BIAS}", "data": Tensor([1.0, 2.0])}], str(path))
    assert load_momentum(path, like)[BIAS].tolist() == [1, 2]
    with pytest.raises(InputError, match=f"no momentum that fits {STEM}"):
        load_momentum(path, {STEM: np.zeros(2)})
