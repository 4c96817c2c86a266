"""Online distillation: keeps a student's copy of a teacher that is still training up to date, on the device."""

from mindyolo.distributed.heartbeat import COLLECTIVE, Phase
from mindyolo.engine.graph import Graph
from mindyolo.engine.step import TrainStep
from mindyolo.models import Network
from mindyolo.optim.flat_params import FlatParams
from mindyolo.runtime.ms import Tensor, nn


class _Copy(nn.Cell):
    def __init__(self, teacher: TrainStep, copy: Network) -> None:
        super().__init__(auto_prefix=False)
        own = copy.named_parameters()
        self.flat_params = tuple(
            FlatParams(f"teacher.{b.label}", {name: own[name] for name in b.shapes}) for b in teacher.flat_params
        )

    def construct(self, *vectors: Tensor) -> Tensor:
        for index in range(len(self.flat_params)):
            self.flat_params[index].publish(vectors[index])
        return vectors[-1]


class LiveTeacher:
    """The student sees the weights that the teacher would be evaluated with: its average, where it keeps one."""

    def __init__(self, teacher: TrainStep, student: TrainStep) -> None:
        assert student.teacher is not None
        self._teacher = teacher
        self._copy = student.teacher
        self._loads = -1
        self._graph = Graph("the teacher's copy", _Copy(teacher, self._copy), student.compiler, student.heartbeat)

    def refresh(self) -> None:
        teacher = self._teacher
        teacher.heartbeat("copying the teacher's weights", COLLECTIVE, Phase.GRADIENTS)
        if self._loads != teacher.loads:  # frozen rows are in no flat vector
            self._copy.load(teacher.weights())
            self._loads = teacher.loads
        self._graph(*(teacher.ema.averages if teacher.ema else (flat.values for flat in teacher.flat_params)))
