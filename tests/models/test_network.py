import math
import os
import subprocess
import sys

import numpy as np
import pytest

from mindyolo.config.load import load_config
from mindyolo.errors import InputError
from mindyolo.models import create_model
from mindyolo.runtime.ms import Tensor
from tests.running import ROOT, TINY

HEAD = [[1, 2], 1, "YOLOv5Head", ["nc", "anchors", "stride"]]


def tiny(*head):
    return create_model(load_config(TINY, {"network.head": list(head)}).network, 3)


def test_stacked_repeats_keywords_and_activations():
    down = [-1, 1, "ConvNormAct", [9, 3, 2, "act=nn.LeakyReLU(0.25)"]]
    network = tiny(down, [-1, 2, "Bottleneck", [16, False]], [[-1, 2], 1, "Shortcut", []], [[1, 4], *HEAD[1:]])
    assert network.named_parameters()["model.model.3.1.conv2.conv.weight"].shape == (16, 8, 3, 3)
    assert network.rows[2].act(Tensor([-4.0])).asnumpy() == [-1]
    assert [level.shape for level in network(Tensor(np.zeros((1, 3, 32, 64), np.uint8)))] == [
        (1, 16, 4, 8),
        (1, 16, 2, 4),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([-1, 1, "ConvNormAkt", [16]], "row 2 (ConvNormAkt): there is no such layer here. Did you mean 'ConvNormAct'?"),
        ([-1, 1, "ConvNormAct", []], "number of output channels"),
        ([-1, 1, "ConvNormAct", [16, "same"]], "its argument k is 'same'"),
        ([-1, 1, "ConvNormAct", [16, 3, 2, "akt=True"]], "Did you mean 'act'?"),
        ([-1, 1, "ConvNormAct", [16, 3, 2, None, 3]], "3 groups do not divide"),
        ([-1, 1, "ConvNormAct", [16, 3, 2, None, 0]], "row 2 (ConvNormAct)"),
        ([-1, 1, "ConvNormAct", [16, 3, 1]], "strides 8, 8, but network.stride is [8, 16]"),
        ([[0, 1], 1, "Concat", [1]], "different strides: 4, 8"),
        ([-1, 1, "Concat", [1]], "it takes several sources"),
        ([[0, 1], 1, "C3", [16]], "it takes one source"),
        ([[1, 1, 1], 1, "Shortcut", []], "it adds two sources"),
        ([[1, 1], 1, "CBFuse", [[0]]], "must be CBLinear rows"),
        ([-1, 1, "CBLinear", [[8]]], "row 3 (YOLOv5Head): only CBFuse can take a CBLinear row"),
    ],
)
def test_a_wrong_row_is_explained(row, message):
    with pytest.raises(InputError) as caught:
        tiny(row, HEAD)
    assert message in str(caught.value)


def test_from_size_m_every_c3k2_holds_c3_blocks():
    row = [-1, 1, "C3k2", [16, False]]
    for scale, has_c3 in (("s", False), ("m", True)):
        settings = {"network.scale": scale, "network.head": [row, [-1, 1, "MP", []], [[2, 3], *HEAD[1:]]]}
        network = create_model(load_config(TINY, settings).network, 3)
        assert ("model.model.2.m.0.conv3.conv.weight" in network.named_parameters()) == has_c3


def test_initial_weights():
    network = create_model(load_config(TINY).network, 3)
    tensors = network.initial_tensors(seed=1)
    assert 0.95 < np.abs(tensors["model.model.1.conv.weight"]).max() * math.sqrt(8 * 9) <= 1
    bias = tensors["model.model.3.m.0.bias"].reshape(2, 8)
    assert np.abs(bias - ([0] * 4 + [math.log(8 / 80**2)] + [math.log(0.3)] * 3)).max() <= 1 / 4
    network.load({name: values + 1 for name, values in tensors.items()})
    np.testing.assert_equal(network.initial_tensors(seed=1), tensors)
    assert (network.initial_tensors(seed=2)["model.model.0.conv.weight"] != tensors["model.model.0.conv.weight"]).all()


@pytest.mark.slow
def test_cpu_convolutions_do_not_use_onednns_reference_kernel():
    program = (
        "from tests.engine.stepping import *; step = make_step('yolov5n', ms_jit=False); "
        "step.accumulate(*batch(step, half(step, 0, 0))); step.wait()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=ROOT,
        env={key: value for key, value in os.environ.items() if "ONEDNN" not in key} | {"ONEDNN_VERBOSE": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    convolutions = [line for line in done.stdout.splitlines() if ",convolution," in line]
    assert len(convolutions) > 150
    assert not [line for line in convolutions if "ref:" in line]
