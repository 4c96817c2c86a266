"""A network of a few convolutions under each family's head."""

from mindyolo.config.load import load_config
from mindyolo.losses import create_loss
from mindyolo.models import create_model
from tests.running import TINY

HEADS = {
    "yolov5": ("YOLOv5Head", ["nc", "anchors", "stride"]),
    "yolov7": ("YOLOv7Head", ["nc", "anchors", "stride"]),
    "yolov4": ("YOLOv4Head", ["nc", "anchors"]),
    "yolox": ("YOLOXHead", ["nc", "stride"]),
    **{f"yolov{number}": (f"YOLOv{number}Head", ["nc", "reg_max", "stride"]) for number in (8, 9, 10, 11)},
}


def family(name):
    """Settings that turn tests/tiny.yaml into one of that family."""
    head, arguments = HEADS[name]
    return {
        "network.model_name": name,
        "network.replace_rows": {3: [[1, 2] * (1 + (name == "yolov9")), 1, head, arguments]},
        "network.reg_max": 4 if "reg_max" in arguments else 16,
        "loss.name": head.replace("Head", "Loss"),
    }


def tiny_loss(name, nc, **rule):
    config = load_config(TINY, family(name) | {"loss": {"box": 1, "obj": 1, "cls": 1, "dfl": 1} | rule})
    network = create_model(config.network, nc).set_train(True)
    return network, create_loss(config, network.head)
