"""Which parameters are decayed, which warm up as biases, and which rule moves each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from mindyolo.config.sections import YOLO_STYLE, OptimizerConfig

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class ParameterGroup:
    label: str
    names: list[str]
    decay: float
    is_bias: bool = False
    rule: str = "sgd"


def _is_hidden_kernel(name: str, shapes: Shapes) -> bool:
    """Muon is for the layers between features: not those that read the image, are depthwise, or give an output."""
    shape = shapes[name]
    return len(shape) == 4 and min(shape[:2]) > 3 and name.removesuffix("weight") + "bias" not in shapes


def group_parameters(shapes: Shapes, config: OptimizerConfig, batch_share: float) -> list[ParameterGroup]:
    """`batch_share` is the images in an update, divided by the nominal batch."""
    kinds = {name: name.rpartition(".")[2] for name in shapes}

    def of(*wanted: str) -> list[str]:
        return [name for name, kind in kinds.items() if kind in wanted]

    rest = [name for name, kind in kinds.items() if kind not in ("weight", "bias", "beta")]
    if config.group_param is None:
        groups = [
            ParameterGroup("weights", of("weight", "bias"), config.weight_decay),
            ParameterGroup("norms", of("beta") + rest, 0.0),
        ]
    else:
        # SGD's gradient is a sum over images. The other rules take a step of one size, whatever the batch.
        follows_batch = config.group_param in YOLO_STYLE and not config.adaptive
        groups = [
            ParameterGroup("weights", of("weight"), config.gp_weight_decay * (batch_share if follows_batch else 1)),
            ParameterGroup("biases", of("bias", "beta"), config.weight_decay, is_bias=True),
            ParameterGroup("norms", rest, config.weight_decay),
        ]
    if config.adaptive:
        groups = [replace(group, rule="adamw") for group in groups]
    if config.optimizer == "muon":
        weights = groups[0]
        hidden = [name for name in weights.names if _is_hidden_kernel(name, shapes)]
        groups[0] = replace(weights, names=[name for name in weights.names if not _is_hidden_kernel(name, shapes)])
        groups.append(replace(weights, label="kernels", names=hidden, rule="muon"))
    return [group for group in groups if group.names]
