"""A plugin that takes away what keeps the GPU back end's faults out of our graphs."""

from mindyolo.runtime import layers
from mindyolo.runtime.framework import nn, ops

layers.FusionBarrier = nn.Identity
layers._layout_keeping_cast = ops.Cast
