"""Losses. Each is fixed-shape, float32, and finite with no boxes."""

from mindyolo.config.families import FAMILY_BY_LOSS, family_of_head
from mindyolo.config.schema import Config
from mindyolo.errors import InputError
from mindyolo.losses.base import Loss
from mindyolo.losses.plugin_loss import RegisteredLoss
from mindyolo.models.heads import Head

__all__ = ["Loss", "create_loss"]


def create_loss(config: Config, head: Head) -> Loss:
    family = config.loss_family
    if not family.shares_loss_with(family_of_head(head)):
        raise InputError(
            f"{family.loss_name} cannot train this network's {type(head).__name__}. "
            f"Set loss.name to {family_of_head(head).loss_name}, and network.model_name to its family."
        )
    loss: Loss = family.loss_class()(config, head)
    return loss if config.loss.name in FAMILY_BY_LOSS else RegisteredLoss(config, head, loss)
