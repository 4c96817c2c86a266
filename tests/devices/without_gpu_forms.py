"""A plugin that takes away what keeps the GPU back end's faults out of our graphs."""

from mindyolo.runtime import compiling, layers
from mindyolo.runtime.framework import nn

layers.FusionBarrier = nn.Identity
compiling._device_options = dict
