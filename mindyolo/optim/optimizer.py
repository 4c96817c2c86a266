"""The optimizer: banks of parameters, each moved by the rule of its group."""

from collections.abc import Mapping, Sequence

import numpy as np

from mindyolo.config.parts import OptimizerConfig
from mindyolo.optim.bank import Bank, read, state, write
from mindyolo.optim.groups import ParameterGroup, group_parameters
from mindyolo.optim.rules import RULES
from mindyolo.runtime.framework import Parameter, Tensor, ms, nn, ops


class Optimizer(nn.Cell):
    def __init__(
        self, parameters: Mapping[str, Parameter], groups: Sequence[ParameterGroup], config: OptimizerConfig
    ) -> None:
        super().__init__(auto_prefix=False)
        self.banks = tuple(Bank(group.label, {name: parameters[name] for name in group.names}) for group in groups)
        self.trained = ms.ParameterTuple([member for bank in self.banks for member in bank.members])
        self.rules = tuple(
            RULES[group.rule](bank, float(group.decay), config) for bank, group in zip(self.banks, groups, strict=True)
        )
        self.decays = tuple(float(group.decay) for group in groups)
        self.is_bias = tuple(group.is_bias for group in groups)
        self.size = sum(bank.size for bank in self.banks)
        self.adaptive, self.beta2 = config.adaptive, config.beta2
        # What Adam's two averages would hold had every gradient been 1. Dividing by it removes their bias towards 0,
        # exactly, even while the momentum warms up.
        self.filled = state("optimizer.filled", np.zeros(2, np.float32))

    def flatten(self, gradients: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """The parts of one vector, from gradients in the order of `trained`."""
        parts: tuple[Tensor, ...] = ()
        first = 0
        for bank in self.banks:
            parts = parts + bank.flatten(gradients[first : first + len(bank.members)])
            first = first + len(bank.members)
        return parts

    def unflatten(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """The tensors of a vector that `flatten` laid out, by name."""
        parts = np.split(vector, np.cumsum([bank.size for bank in self.banks])[:-1])
        return {name: v for bank, part in zip(self.banks, parts, strict=True) for name, v in bank.unpack(part).items()}

    def construct(self, gradient: Tensor, rates: Tensor, apply: Tensor) -> tuple[Tensor, ...]:
        """Take a step where `apply` is true, and return each bank's values. `rates` is a `Rates` as a vector.

        Elsewhere `gradient` must be zeros: with those, no rate and a momentum of 1, every vector stays as it is.
        """
        rate, bias_rate, momentum = ops.unstack(rates)
        live = ops.cast(apply, ms.float32)
        filled = self.filled
        if self.adaptive:
            filled = filled + (1 - filled) * ops.stack((1 - momentum, ops.ones_like(momentum) * (1 - self.beta2)))
            ops.assign(self.filled, ops.where(apply, filled, self.filled))
        updated: tuple[Tensor, ...] = ()
        offset, momentum = 0, ops.where(apply, momentum, ops.ones_like(momentum))
        for index in range(len(self.banks)):
            bank = self.banks[index]
            direction = self.rules[index](gradient[offset : offset + bank.size], bank.values, momentum, filled, live)
            moved = bank.values - direction * ((bias_rate if self.is_bias[index] else rate) * live)
            updated = (*updated, bank.publish(moved))
            offset = offset + bank.size
        return updated

    def state_dict(self) -> dict[str, np.ndarray]:
        """Each trained parameter's momentum under its name, and Adam's mean square under NAME/square."""
        return {
            name + suffix: values
            for bank, rule in zip(self.banks, self.rules, strict=True)
            for suffix, vector in rule.stored().items()
            for name, values in bank.unpack(read(vector)).items()
        }

    def load_state_dict(self, tensors: Mapping[str, np.ndarray]) -> None:
        for bank, rule in zip(self.banks, self.rules, strict=True):
            for suffix, vector in rule.stored().items():
                write(vector, bank.pack({name: tensors[name + suffix] for name in bank.shapes}))


def create_optimizer(parameters: Mapping[str, Parameter], config: OptimizerConfig, batch_share: float) -> Optimizer:
    shapes = {name: parameter.shape for name, parameter in parameters.items()}
    return Optimizer(parameters, group_parameters(shapes, config, batch_share), config)
