"""SGD with momentum, AdamW and Muon. Each turns a flat gradient into the direction that the learning rate multiplies.

The direction includes weight decay. `applied` is 1, or 0 in an update that is skipped.
"""

import math

from mindyolo.config.sections import OptimizerConfig
from mindyolo.optim.flat_params import FlatParams
from mindyolo.runtime.ms import Parameter, Tensor, nn, ops

_EPS = 1e-8
# Five iterations of this odd quintic take all but the smallest singular values to between 0.68 and 1.2.
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
# The root mean square of a typical Adam direction. Muon's is scaled to it, so that one learning rate and one weight
# decay suit both.
_ADAM_RMS = 0.2


class SGD(nn.Cell):
    """SGD with momentum, or Nesterov momentum. Weight decay is added to the gradient."""

    def __init__(self, params: FlatParams, weight_decay: float, config: OptimizerConfig) -> None:
        super().__init__(auto_prefix=False)
        self.velocity = params.zeros("velocity")
        self.weight_decay = weight_decay
        self.nesterov = config.nesterov

    def state_vectors(self) -> dict[str, Parameter]:
        """Its flat vectors, by the suffix that their tensors have in a saved state."""
        return {"": self.velocity}

    def momentum_step(self, gradient: Tensor, momentum: Tensor) -> Tensor:
        velocity = self.velocity * momentum + gradient
        ops.assign(self.velocity, velocity)
        if self.nesterov:
            return gradient + velocity * momentum
        return velocity

    def construct(
        self, gradient: Tensor, values: Tensor, momentum: Tensor, bias_correction: Tensor, applied: Tensor
    ) -> Tensor:
        if self.weight_decay > 0:
            gradient = gradient + values * (self.weight_decay * applied)
        return self.momentum_step(gradient, momentum)


class AdamW(nn.Cell):
    """Adam with decoupled weight decay. `momentum` is its beta1."""

    def __init__(self, params: FlatParams, weight_decay: float, config: OptimizerConfig) -> None:
        super().__init__(auto_prefix=False)
        self.mean = params.zeros("mean")
        self.square = params.zeros("square")
        self.weight_decay = weight_decay
        self.beta2 = config.beta2

    def state_vectors(self) -> dict[str, Parameter]:
        return {"": self.mean, "/square": self.square}

    def construct(
        self, gradient: Tensor, values: Tensor, momentum: Tensor, bias_correction: Tensor, applied: Tensor
    ) -> Tensor:
        mean = self.mean * momentum + gradient * (1 - momentum)
        square = self.square * (1 - (1 - self.beta2) * applied) + ops.square(gradient) * (1 - self.beta2)
        ops.assign(self.mean, mean)
        ops.assign(self.square, square)
        root_mean_square = ops.sqrt(square / bias_correction[1])
        direction = mean / ((root_mean_square + _EPS) * bias_correction[0])
        if self.weight_decay > 0:
            direction = direction + values * self.weight_decay
        return direction


class Orthogonalise(nn.Cell):
    """Newton-Schulz iterations on (count, rows, columns) matrices. They multiply along the longer side."""

    def __init__(self, wide: bool) -> None:
        super().__init__()
        self.wide = wide
        self.gram = ops.BatchMatMul(transpose_a=not wide, transpose_b=wide)
        self.matmul = ops.BatchMatMul()

    def construct(self, x: Tensor) -> Tensor:
        squared_norms = ops.square(x).reshape(x.shape[0], -1).sum(1).reshape(-1, 1, 1)
        x = x * ops.rsqrt(squared_norms + _EPS**3)
        diagonal = ops.eye(min(x.shape[1:])) * _QUINTIC[0]
        for _ in range(_ITERATIONS):
            gram = self.gram(x, x)
            factor = diagonal + gram * _QUINTIC[1] + self.matmul(gram, gram) * _QUINTIC[2]
            x = self.matmul(factor, x) if self.wide else self.matmul(x, factor)
        return x


class Muon(SGD):
    """Momentum, after which each kernel's direction is made nearly orthogonal, as a matrix with a row per output.

    Weight decay is decoupled, as in AdamW.
    """

    def __init__(self, params: FlatParams, weight_decay: float, config: OptimizerConfig) -> None:
        super().__init__(params, weight_decay, config)
        spans = []
        matrix_shapes = []
        for _, count, offset, length, stacked_shape in params.runs:
            rows = stacked_shape[0] // count
            columns = math.prod(stacked_shape[1:])
            spans.append((offset, length))
            matrix_shapes.append((count, rows, columns))
        self.spans = tuple(spans)
        self.matrix_shapes = tuple(matrix_shapes)
        self.gains = tuple(_ADAM_RMS * math.sqrt(max(rows, columns)) for _, rows, columns in matrix_shapes)
        self.wide = Orthogonalise(wide=True)
        self.tall = Orthogonalise(wide=False)
        self.slice = ops.Slice()

    def construct(
        self, gradient: Tensor, values: Tensor, momentum: Tensor, bias_correction: Tensor, applied: Tensor
    ) -> Tensor:
        with_momentum = self.momentum_step(gradient, momentum)
        parts: tuple[Tensor, ...] = ()
        for index in range(len(self.spans)):
            offset, length = self.spans[index]
            shape = self.matrix_shapes[index]
            matrices = self.slice(with_momentum, (offset,), (length,)).reshape(shape)
            orthogonal = self.wide(matrices) if shape[1] <= shape[2] else self.tall(matrices)
            parts = (*parts, orthogonal.reshape(-1) * self.gains[index])
        direction = ops.concat(parts)
        if self.weight_decay > 0:
            direction = direction + values * self.weight_decay
        return direction


ALGORITHMS: dict[str, type[SGD | AdamW]] = {"sgd": SGD, "adamw": AdamW, "muon": Muon}
