"""Binary cross-entropy (BCE), with the focal loss as an option."""

from mindyolo.runtime.ms import Tensor, nn, ops

MIN_PROB = 1e-20  # keeps a logarithm finite
_EPS = 1e-7
_FOCAL_ALPHA = 0.25


class CrossEntropy(nn.Cell):
    """Binary cross-entropy of logits, with a weight on positives, and the focal factor when `gamma` is above 0."""

    def __init__(self, positive_weight: float, gamma: float) -> None:
        super().__init__()
        self.positive_weight = positive_weight
        self.gamma = gamma
        self.softplus = ops.Softplus()

    def construct(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.positive_weight == 1:
            loss = self.softplus(logits) - logits * targets
        else:
            negative = self.softplus(logits) * (1 - targets)
            positive = self.softplus(-logits) * targets * self.positive_weight
            loss = negative + positive
        if self.gamma == 0:
            return loss
        probability = ops.sigmoid(logits)
        error = targets * (1 - probability) + (1 - targets) * probability
        alpha = targets * _FOCAL_ALPHA + (1 - targets) * (1 - _FOCAL_ALPHA)
        return loss * alpha * ops.pow(error + _EPS, self.gamma)


def level_balance(levels: int) -> tuple[float, ...]:
    """The weight of each level's objectness."""
    if levels == 3:
        return (4, 1, 0.4)
    return (4, 1, 0.25, 0.06, 0.02)[:levels]
