"""The optimizer: banks of parameters, each moved by the rule of its group."""

from collections.abc import Mapping, Sequence

import numpy as np

from mindyolo.config.sections import OptimizerConfig
from mindyolo.optim.algorithms import RULES
from mindyolo.optim.flat_params import FlatParams, read, state, write
from mindyolo.optim.param_groups import ParameterGroup, group_parameters
from mindyolo.runtime.ms import Parameter, Tensor, ms, nn, ops


class Optimizer(nn.Cell):
    def __init__(
        self, parameters: Mapping[str, Parameter], groups: Sequence[ParameterGroup], config: OptimizerConfig
    ) -> None:
        super().__init__(auto_prefix=False)
        self.banks = tuple(
            FlatParams(group.label, {name: parameters[name] for name in group.names}) for group in groups
        )
        self.trained = ms.ParameterTuple([member for bank in self.banks for member in bank.members])
        self.rules = tuple(
            RULES[group.rule](bank, float(group.decay), config) for bank, group in zip(self.banks, groups, strict=True)
        )
        self.decays = tuple(float(group.decay) for group in groups)
        self.is_bias = tuple(group.is_bias for group in groups)
        self.size = sum(bank.size for bank in self.banks)
        self.adaptive = config.adaptive
        self.beta2 = config.beta2
        # What Adam's two averages would hold had every gradient been 1. Dividing by it removes their bias towards 0,
        # exactly, even while the momentum warms up.
        self.bias_correction = state("optimizer.filled", np.zeros(2, np.float32))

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
        bias_correction = self.bias_correction
        if self.adaptive:
            bias_correction = bias_correction + (1 - bias_correction) * ops.stack(
                (1 - momentum, ops.ones_like(momentum) * (1 - self.beta2))
            )
            ops.assign(self.bias_correction, ops.where(apply, bias_correction, self.bias_correction))
        updated: tuple[Tensor, ...] = ()
        offset = 0
        momentum = ops.where(apply, momentum, ops.ones_like(momentum))
        for index in range(len(self.banks)):
            bank = self.banks[index]
            direction = self.rules[index](
                gradient[offset : offset + bank.size], bank.values, momentum, bias_correction, live
            )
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
