"""A plugin that takes away what keeps the GPU back end's faults out of our graphs."""

from mindyolo.runtime import compile, operators
from mindyolo.runtime.ms import nn

operators.FusionBarrier = nn.Identity
compile._device_options = dict
