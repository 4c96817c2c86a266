"""Parameter groups: which parameters get weight decay, which warm up as biases, and which algorithm updates each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from mindyolo.config.sections import YOLO_STYLE, OptimizerConfig

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class ParameterGroup:
    label: str
    names: list[str]
    weight_decay: float
    is_bias: bool = False
    """Whether it uses the schedule's `bias_learning_rate`."""
    algorithm: str = "sgd"


def _is_hidden_kernel(name: str, shapes: Shapes) -> bool:
    """Muon is for hidden layers: not those that read the image, are depthwise, or give an output (and have a bias)."""
    shape = shapes[name]
    has_bias = name.removesuffix("weight") + "bias" in shapes
    return len(shape) == 4 and min(shape[:2]) > 3 and not has_bias


def group_parameters(shapes: Shapes, config: OptimizerConfig, batch_ratio: float) -> list[ParameterGroup]:
    """`batch_ratio` is the images in an update, divided by the nominal batch size."""
    attributes = {name: name.rpartition(".")[2] for name in shapes}

    def named(*wanted: str) -> list[str]:
        return [name for name, attribute in attributes.items() if attribute in wanted]

    others = [name for name, attribute in attributes.items() if attribute not in ("weight", "bias", "beta")]
    if config.group_param is None:
        groups = [
            ParameterGroup("weights", named("weight", "bias"), config.weight_decay),
            ParameterGroup("norms", named("beta") + others, 0.0),
        ]
    else:
        kernel_decay = config.gp_weight_decay
        # SGD's gradient is a sum over images. The other algorithms take a step of one size, whatever the batch.
        if config.group_param in YOLO_STYLE and not config.adaptive:
            kernel_decay *= batch_ratio
        groups = [
            ParameterGroup("weights", named("weight"), kernel_decay),
            ParameterGroup("biases", named("bias", "beta"), config.weight_decay, is_bias=True),
            ParameterGroup("norms", others, config.weight_decay),
        ]
    if config.adaptive:
        groups = [replace(group, algorithm="adamw") for group in groups]
    if config.optimizer == "muon":
        weights = groups[0]
        hidden = [name for name in weights.names if _is_hidden_kernel(name, shapes)]
        not_hidden = [name for name in weights.names if not _is_hidden_kernel(name, shapes)]
        groups[0] = replace(weights, names=not_hidden)
        groups.append(replace(weights, label="kernels", names=hidden, algorithm="muon"))
    return [group for group in groups if group.names]
