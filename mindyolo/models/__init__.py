"""Networks, built from a config's layer rows."""

from mindyolo.models.network import Network, create_model

__all__ = ["Network", "create_model"]
