"""Heads: the last convolutions, and the decoding of their output into boxes."""

from mindyolo.models.heads.base import Head

__all__ = ["Head"]
