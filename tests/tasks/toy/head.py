from mindyolo.models.heads.base import each_level, flatten_levels
from mindyolo.models.heads.distribution import YOLOv8Head
from mindyolo.models.layers.primitives import Conv2d
from mindyolo.runtime.ms import nn, ops


class ToyHead(YOLOv8Head):
    map_names = ("boxes", "classes", "sizes")

    def __init__(self, options, channels, nc: int, reg_max: int, stride: list[int]):
        super().__init__(options, channels, nc, reg_max, stride)
        self.sizes = nn.CellList([Conv2d(options, width, 1, 1, bias=True) for width in channels])

    def construct(self, features):
        return each_level(self.cv2, features) + each_level(self.cv3, features) + each_level(self.sizes, features)

    def predict(self, outputs):
        return self.decode(outputs), ops.sigmoid(flatten_levels(self.by_name(outputs)["sizes"]))
