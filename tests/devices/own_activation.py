"""A plugin whose layer applies its own SiLU to a norm's output."""

import mindyolo
from mindyolo.runtime.ms import nn


@mindyolo.register_layer
class OwnActivation(nn.Cell):
    def __init__(self, conv, c1, c2):
        super().__init__()
        self.body = conv(c1, c2, 3, 2, act=False)
        self.act = nn.SiLU()
        self.reduction = 2

    def construct(self, x):
        return self.act(self.body(x))
