"""Loads MindSpore. Every module imports it from here, because some settings act only before it loads."""

import os
import warnings

# On AVX-512 hosts oneDNN would choose its reference convolution, which is about 80 times slower.
os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX2")
os.environ.setdefault("GLOG_v", "4")  # failures still arrive as exceptions

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import mindspore as ms
    from mindspore import Parameter, Tensor, nn, ops

__all__ = ["Parameter", "Tensor", "ms", "nn", "ops"]
