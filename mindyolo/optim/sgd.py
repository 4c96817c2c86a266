"""SGD with momentum, on banks of parameters."""

from collections.abc import Mapping, Sequence

import numpy as np

from mindyolo.config.parts import OptimizerConfig
from mindyolo.optim.bank import Bank, read, write
from mindyolo.optim.groups import ParameterGroup, group_parameters
from mindyolo.runtime.framework import Parameter, Tensor, ms, nn, ops


class SGD(nn.Cell):
    def __init__(self, parameters: Mapping[str, Parameter], groups: Sequence[ParameterGroup], nesterov: bool) -> None:
        super().__init__(auto_prefix=False)
        self.banks = tuple(Bank(group.label, {name: parameters[name] for name in group.names}) for group in groups)
        self.trained = ms.ParameterTuple([member for bank in self.banks for member in bank.members])
        self.velocities = ms.ParameterTuple([bank.like("velocity") for bank in self.banks])
        self.decays = tuple(float(group.decay) for group in groups)
        self.is_bias = tuple(group.is_bias for group in groups)
        self.nesterov = nesterov
        self.size = sum(bank.size for bank in self.banks)

    def flatten(self, gradients: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """A vector for each bank, from gradients in the order of `trained`."""
        parts: tuple[Tensor, ...] = ()
        first = 0
        for bank in self.banks:
            parts = (*parts, bank.flatten(gradients[first : first + len(bank.members)]))
            first = first + len(bank.members)
        return parts

    def construct(self, gradient: Tensor, rates: Tensor, apply: Tensor) -> tuple[Tensor, ...]:
        """Take a step where `apply` is true, and return each bank's values. `rates` is a `Rates` as a vector."""
        rate, bias_rate, momentum = ops.unstack(rates)
        updated: tuple[Tensor, ...] = ()
        offset = 0
        for index in range(len(self.banks)):
            bank, stored = self.banks[index], self.velocities[index]
            slope = gradient[offset : offset + bank.size]
            if self.decays[index] > 0:
                slope = slope + bank.values * self.decays[index]
            velocity = stored * momentum + slope
            direction = slope + velocity * momentum if self.nesterov else velocity
            moved = bank.values - direction * (bias_rate if self.is_bias[index] else rate)
            updated = (*updated, bank.publish(ops.where(apply, moved, bank.values)))
            ops.assign(stored, ops.where(apply, velocity, stored))
            offset = offset + bank.size
        return updated

    def state_dict(self) -> dict[str, np.ndarray]:
        """The momentum of each trained parameter."""
        pairs = zip(self.banks, self.velocities, strict=True)
        return {name: values for bank, velocity in pairs for name, values in bank.unpack(read(velocity)).items()}

    def load_state_dict(self, tensors: Mapping[str, np.ndarray]) -> None:
        for bank, velocity in zip(self.banks, self.velocities, strict=True):
            write(velocity, bank.pack(tensors))


def create_optimizer(parameters: Mapping[str, Parameter], config: OptimizerConfig, batch_share: float) -> SGD:
    return SGD(parameters, group_parameters(parameters, config, batch_share), config.nesterov)
