"""Networks, built from a config's layer rows."""

from mindyolo.models.build import create_model
from mindyolo.models.network import Network

__all__ = ["Network", "create_model"]
