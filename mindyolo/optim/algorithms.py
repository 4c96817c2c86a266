"""Update rules. Each turns a bank's gradient into the direction that the learning rate multiplies.

`live` is 1, or 0 in an update that is skipped.
"""

import math

from mindyolo.config.sections import OptimizerConfig
from mindyolo.optim.flat_params import FlatParams
from mindyolo.runtime.ms import Parameter, Tensor, nn, ops

_EPS = 1e-8
# Five rounds of this odd quintic take all but the smallest singular values to between 0.68 and 1.2.
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ROUNDS = 5
_ADAMS_RMS = 0.2  # of a typical Adam direction. Muon's is scaled to it, so that one rate and decay serve both


class SGD(nn.Cell):
    """Momentum on the gradient plus the decay."""

    def __init__(self, bank: FlatParams, decay: float, config: OptimizerConfig) -> None:
        super().__init__(auto_prefix=False)
        self.velocity = bank.like("velocity")
        self.decay = decay
        self.nesterov = config.nesterov

    def stored(self) -> dict[str, Parameter]:
        """The rule's vectors, by the suffix that their tensors have in a state."""
        return {"": self.velocity}

    def push(self, slope: Tensor, momentum: Tensor) -> Tensor:
        velocity = self.velocity * momentum + slope
        ops.assign(self.velocity, velocity)
        return slope + velocity * momentum if self.nesterov else velocity

    def construct(
        self, slope: Tensor, values: Tensor, momentum: Tensor, bias_correction: Tensor, live: Tensor
    ) -> Tensor:
        return self.push(slope + values * (self.decay * live) if self.decay > 0 else slope, momentum)


class AdamW(nn.Cell):
    def __init__(self, bank: FlatParams, decay: float, config: OptimizerConfig) -> None:
        super().__init__(auto_prefix=False)
        self.mean = bank.like("mean")
        self.square = bank.like("square")
        self.decay = decay
        self.beta2 = config.beta2

    def stored(self) -> dict[str, Parameter]:
        return {"": self.mean, "/square": self.square}

    def construct(
        self, slope: Tensor, values: Tensor, momentum: Tensor, bias_correction: Tensor, live: Tensor
    ) -> Tensor:
        mean = self.mean * momentum + slope * (1 - momentum)
        square = self.square * (1 - (1 - self.beta2) * live) + ops.square(slope) * (1 - self.beta2)
        ops.assign(self.mean, mean)
        ops.assign(self.square, square)
        direction = mean / ((ops.sqrt(square / bias_correction[1]) + _EPS) * bias_correction[0])
        return direction + values * self.decay if self.decay > 0 else direction


class Orthogonalise(nn.Cell):
    """Newton-Schulz rounds on (count, rows, columns) matrices. They multiply along the longer side."""

    def __init__(self, wide: bool) -> None:
        super().__init__()
        self.wide = wide
        self.gram = ops.BatchMatMul(transpose_a=not wide, transpose_b=wide)
        self.times = ops.BatchMatMul()

    def construct(self, x: Tensor) -> Tensor:
        x = x * ops.rsqrt(ops.square(x).reshape(x.shape[0], -1).sum(1).reshape(-1, 1, 1) + _EPS**3)
        diagonal = ops.eye(min(x.shape[1:])) * _QUINTIC[0]
        for _ in range(_ROUNDS):
            gram = self.gram(x, x)
            factor = diagonal + gram * _QUINTIC[1] + self.times(gram, gram) * _QUINTIC[2]
            x = self.times(factor, x) if self.wide else self.times(x, factor)
        return x


class Muon(SGD):
    """Momentum, with each kernel's direction made nearly orthogonal as a matrix of (outputs, all else)."""

    def __init__(self, bank: FlatParams, decay: float, config: OptimizerConfig) -> None:
        super().__init__(bank, decay, config)
        self.spans = tuple((offset, length) for _, _, offset, length, _ in bank.runs)
        self.matrices = tuple((count, shape[0] // count, math.prod(shape[1:])) for _, count, _, _, shape in bank.runs)
        self.gains = tuple(_ADAMS_RMS * math.sqrt(max(shape[1:])) for shape in self.matrices)
        self.wide = Orthogonalise(True)
        self.tall = Orthogonalise(False)
        self.slice = ops.Slice()

    def construct(
        self, slope: Tensor, values: Tensor, momentum: Tensor, bias_correction: Tensor, live: Tensor
    ) -> Tensor:
        pushed = self.push(slope, momentum)
        parts: tuple[Tensor, ...] = ()
        for index in range(len(self.spans)):
            (offset, length) = self.spans[index]
            shape = self.matrices[index]
            stacked = self.slice(pushed, (offset,), (length,)).reshape(shape)
            even = self.wide(stacked) if shape[1] <= shape[2] else self.tall(stacked)
            parts = (*parts, even.reshape(-1) * self.gains[index])
        direction = ops.concat(parts)
        return direction + values * self.decay if self.decay > 0 else direction


RULES: dict[str, type[SGD | AdamW]] = {"sgd": SGD, "adamw": AdamW, "muon": Muon}
