"""The layers that rows name. Attribute names are part of the checkpoint format; argument names, of the config's."""

from typing import Any

from mindyolo.models.layers import attention, convolutions, elan, pooling, routing, stages
from mindyolo.runtime.ms import nn


def _by_name(*layers: Any) -> dict[str, Any]:
    return {layer.__name__: layer for layer in layers}


# These are given (numerics, c1, c2, n): a row's repeats are their inner blocks.
REPEATING = _by_name(stages.C3, stages.DWC3, stages.C2, stages.C2f, stages.C3k2, stages.C2fCIB, attention.C2PSA)
REPEATING |= _by_name(pooling.SPPCSPC)
# These are given (numerics, c1, c2), where c2 is the row's first argument, scaled by the config.
SCALED = REPEATING | _by_name(
    *(convolutions.ConvNormAct, convolutions.DWConvNormAct, convolutions.RepConv, convolutions.Focus),
    *(convolutions.SCDown, stages.Bottleneck, stages.DWBottleneck, stages.Residualblock, attention.PSA),
    *(pooling.SPPF, pooling.SPPELAN, pooling.AConv, pooling.ADown, elan.ELAN1, elan.RepNCSPELAN4),
)
# These have no weights, and are given nothing.
PLAIN = _by_name(routing.Upsample, routing.Concat, routing.Shortcut, routing.CBFuse, nn.Identity)
# These have no weights, and are given (numerics).
POOLS = _by_name(pooling.MP, pooling.SP) | {"nn.MaxPool2d": pooling.MaxPool}
