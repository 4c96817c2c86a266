"""Binary cross-entropy (BCE), with the focal loss as an option."""

from mindyolo.runtime.ms import Tensor, nn, ops

MIN_PROB = 1e-20  # keeps a logarithm finite
_EPS = 1e-7
_FOCAL_ALPHA = 0.25


class CrossEntropy(nn.Cell):
    """Binary cross-entropy of logits, with a weight on positives, and the focal factor when `gamma` is above 0."""

    def __init__(self, positive_weight: float, gamma: float) -> None:
        super().__init__()
        self.positive_weight, self.gamma = positive_weight, gamma
        self.softplus = ops.Softplus()

    def construct(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.positive_weight == 1:
            loss = self.softplus(logits) - logits * targets
        else:
            loss = self.softplus(logits) * (1 - targets) + self.softplus(-logits) * targets * self.positive_weight
        if self.gamma == 0:
            return loss
        chance = ops.sigmoid(logits)
        wrong = targets * (1 - chance) + (1 - targets) * chance
        balance = targets * _FOCAL_ALPHA + (1 - targets) * (1 - _FOCAL_ALPHA)
        return loss * balance * ops.pow(wrong + _EPS, self.gamma)


def level_balance(levels: int) -> tuple[float, ...]:
    """The weight of each level's objectness."""
    return (4, 1, 0.4) if levels == 3 else (4, 1, 0.25, 0.06, 0.02)[:levels]
