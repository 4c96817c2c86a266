"""Creates the loss that a config names."""

import pkgutil

from mindyolo.config.families import FAMILY_BY_LOSS, Family, family_of_head
from mindyolo.config.losses import LossConfig
from mindyolo.errors import InputError
from mindyolo.losses.base import Loss, LossContext
from mindyolo.losses.plugin_loss import RegisteredLoss
from mindyolo.models.heads import Head
from mindyolo.tasks.base import Task


def create_loss(config: LossConfig, family: Family, task: Task, head: Head, context: LossContext) -> Loss:
    """The loss of `family` for this task, inside the user's own where the config names a registered one."""
    if not family.shares_loss_with(family_of_head(head)):
        raise InputError(
            f"{family.loss_name} cannot train this network's {type(head).__name__}. "
            f"Set loss.name to {family_of_head(head).loss_name}, and network.model_name to its family."
        )
    if task.losses and family.name not in task.losses:
        raise InputError(f"The task {task.name} is built for {', '.join(task.losses)}, and not for {family.name}.")
    loss: Loss = pkgutil.resolve_name(task.losses.get(family.name, family.loss))(config, head, context)
    return loss if config.name in FAMILY_BY_LOSS else RegisteredLoss(config, head, loss)
