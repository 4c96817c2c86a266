"""Which parameters are decayed, and which warm up as biases."""

from collections.abc import Iterable
from dataclasses import dataclass

from mindyolo.config.parts import OptimizerConfig

# These `group_param` values scale the decay with the batch, and warm the biases up from a rate of their own.
YOLO_STYLE = ("yolov3", "yolov5", "yolov7", "yolov8")


@dataclass(frozen=True)
class ParameterGroup:
    label: str
    names: list[str]
    decay: float
    is_bias: bool = False


def group_parameters(names: Iterable[str], config: OptimizerConfig, batch_share: float) -> list[ParameterGroup]:
    """`batch_share` is the images in an update, divided by the nominal batch."""
    kinds = {name: name.rpartition(".")[2] for name in names}

    def of(*wanted: str) -> list[str]:
        return [name for name, kind in kinds.items() if kind in wanted]

    rest = [name for name, kind in kinds.items() if kind not in ("weight", "bias", "beta")]
    if config.group_param is None:
        groups = [
            ParameterGroup("weights", of("weight", "bias"), config.weight_decay),
            ParameterGroup("norms", of("beta") + rest, 0.0),
        ]
    else:
        decay = config.gp_weight_decay * (batch_share if config.group_param in YOLO_STYLE else 1)
        groups = [
            ParameterGroup("weights", of("weight"), decay),
            ParameterGroup("biases", of("bias", "beta"), config.weight_decay, is_bias=True),
            ParameterGroup("norms", rest, config.weight_decay),
        ]
    return [group for group in groups if group.names]
