"""A plugin that takes away what keeps the GPU back end's faults out of our graphs."""

from mindyolo.models.layers import primitives
from mindyolo.runtime import compile
from mindyolo.runtime.ms import nn

primitives.FusionBarrier = nn.Identity
compile._device_options = dict
