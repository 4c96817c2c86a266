"""No accelerator runs these tests, so they hold each graph's operators against what MindSpore declares for one."""

import functools
import re

import numpy as np
import pytest

from mindyolo import build
from mindyolo.config.loading import load_config
from mindyolo.data.room import Room
from mindyolo.engine.forward import Inference
from mindyolo.runtime.compiling import Compiler
from mindyolo.runtime.framework import Tensor, ms, nn, ops
from scripts.check_overfit import SMALLEST
from tests.running import TINY

ModelProto, TensorProto = ms.train.mind_ir_pb2.ModelProto, ms.train.mind_ir_pb2.TensorProto
pytestmark = pytest.mark.slow
NOT_KERNELS = {"MakeTuple", "TupleGetItem", "Depend", "UpdateState", "Load", "Return", "Constant"}
SLOW_OR_UNSAFE = re.compile(
    r".*Scatter.*|IndexPut.*|GatherNd|GatherDGrad.*|UnsortedSegmentSum|Sort.*|NonZero|MaskedSelect|Unique.*"
)
EXCEPTIONS = {
    "UnsortedSegmentSum": "A gather's gradient, and a count of cells. It may run on Ascend's AICPU, on few values.",
}
# The compiler's own names for forms of these public functions. They have no page, so the function's counts.
FORMS = {
    "Muls": "mul",
    "Divs": "div",
    "PowTensorScalar": "pow",
    "EqScalar": "equal",
    "LessScalar": "less",
    "SumExt": "sum",
    "MatMulExt": "matmul",
    "SplitWithSize": "split",
    "Relu": "relu",
}
_WIDE = {TensorProto.DOUBLE: "float64", TensorProto.FLOAT64: "float64", TensorProto.INT16: "int16"}


@functools.cache
def declared_everywhere(name):
    """A gradient's operator has no page of its own, and counts with its forward operator."""
    forward = re.sub(r"(Backprop|Backward|Grad).*", "", name)
    forward = FORMS.get(forward, forward)
    text = getattr(getattr(ops, forward, None) or getattr(ops.auto_generate, forward, None), "__doc__", None) or ""
    if "Supported Platforms" not in text and (page := re.search(r":func:`mindspore\.ops\.(?:\w+\.)*(\w+)`", text)):
        text = getattr(getattr(ops, page[1], None), "__doc__", None) or ""
    platforms = re.search(r"Supported Platforms:\s*(.*)", text)
    return bool(platforms) and all(device in platforms[1] for device in ("Ascend", "GPU", "CPU"))


def outputs_of(attributes):
    for attribute in attributes:
        yield from attribute.tensors
        yield from outputs_of(attribute.values)


def faults(cell, *inputs):
    """Compiles the cell as far as all devices share the work, and returns its operators and their faults."""
    compiled, found, names = Compiler()(cell), set(), set()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MS_DEV_PRECOMPILE_ONLY", "1")
        compiled(*inputs)
    executor = ms.graph.api.JitExecutor_.get_instance()
    model = ModelProto.FromString(executor.get_func_graph_proto(compiled.phase_cache[compiled.phase], "mind_ir", False))
    if model.functions:
        found.add("the graph branches or loops")
    sorts = {each.name: next((a.i for a in each.attribute if a.name == "sorted"), 1) for each in model.primitives}
    for node in model.graph.node:
        name = node.op_type.removeprefix("REF::").partition(":")[0]
        if name in NOT_KERNELS:
            continue
        names.add(name)
        outputs = list(outputs_of(each for each in node.attribute if each.name.startswith("shape")))
        slow_top = name == "TopK" and (
            not sorts[node.op_type.removeprefix("REF::")] or outputs[0].data_type != TensorProto.FLOAT
        )
        checks = {
            "is not declared for all devices": not declared_everywhere(name) and name not in EXCEPTIONS,
            "is slow or unsafe on Ascend": slow_top or (SLOW_OR_UNSAFE.fullmatch(name) and name not in EXCEPTIONS),
            "has a shape that depends on data": any(size < 0 for each in outputs for size in each.dims),
            **{f"gives {_WIDE[each.data_type]}": True for each in outputs if each.data_type in _WIDE},
        }
        found |= {f"{name} {fault}" for fault, is_so in checks.items() if is_so}
    return names, found


def step_of(recipe, **settings):
    """One block in each stage has every kind of layer."""
    small = {"img_size": 64, "network.depth_multiple": 0.01, "ms_amp_level": "O2", "compile_cache": False}
    small |= {"network.width_multiple": 0.125} if recipe in ("yolov3", "yolov4") else {}
    config = build.resolve_precision(load_config(recipe, small | settings), "CPU")
    return config, build.create_step(config, 3, 2, "CPU", 1, lambda *doing: None)


@pytest.mark.parametrize("recipe", SMALLEST)
def test_a_familys_train_and_eval_graphs(recipe):
    (config, step), images = step_of(recipe), Tensor(np.zeros((2, 3, 64, 64), np.uint8))
    targets = step.loss.encoder([np.array([(1, 20, 20, 10, 10.0)])] * 2, (64, 64), Room(8))
    names, found = faults(step.graphs[0].cell, images, step._total, *map(Tensor, targets))
    used, more = faults(Inference(build.create_eval_network(config, 3)), images)
    assert "Conv2DBackpropFilter" in names and "Conv2D" in used and found | more == set()


@pytest.mark.parametrize("optimizer", ["momentum", "muon"])
def test_the_update(optimizer):
    _, step = step_of(TINY, clip_grad=True, **{"optimizer.optimizer": optimizer})
    names, found = faults(step.graphs[1].cell, step._total, Tensor(np.ones(3, np.float32)))
    assert "Assign" in names and found == set()


def test_each_kind_of_fault_is_found():
    class Faulty(nn.Cell):
        def construct(self, x):
            places = ops.topk(ops.cast(x, ms.int32), 2)[1].reshape(2, 1)
            return ops.nan_to_num(x), ops.cast(x, ms.float64), ops.masked_select(x, x > 0), ops.gather_nd(x, places)

    assert faults(Faulty(), Tensor(np.ones(4, np.float32)))[1] >= {
        "NanToNum is not declared for all devices",
        "Cast gives float64",
        "MaskedSelect has a shape that depends on data",
        "GatherNd is slow or unsafe on Ascend",
        "TopK is slow or unsafe on Ascend",
    }
