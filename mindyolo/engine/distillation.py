"""Keeps a student's copy of a live teacher current, on the device."""

from mindyolo.engine.graph import Graph
from mindyolo.engine.step import TrainStep
from mindyolo.models import Network
from mindyolo.optim.flat_params import FlatParams
from mindyolo.runtime.ms import Tensor, nn


class _Copy(nn.Cell):
    def __init__(self, teacher: TrainStep, copy: Network) -> None:
        super().__init__(auto_prefix=False)
        own = copy.named_parameters()
        self.banks = tuple(
            FlatParams(f"teacher.{b.label}", {name: own[name] for name in b.shapes}) for b in teacher.banks
        )

    def construct(self, *vectors: Tensor) -> Tensor:
        for index in range(len(self.banks)):
            self.banks[index].publish(vectors[index])
        return vectors[-1]


class LiveTeacher:
    """The student sees the weights that the teacher would be evaluated with: its average, where it keeps one."""

    def __init__(self, teacher: TrainStep, student: TrainStep) -> None:
        assert student.teacher is not None
        self._teacher = teacher
        self._copy = student.teacher
        self._loads = -1
        self._graph = Graph("the teacher's copy", _Copy(teacher, self._copy), student.compiler, student.heartbeat)
        student.graphs.append(self._graph)

    def refresh(self) -> None:
        teacher = self._teacher
        if self._loads != teacher.loads:  # frozen rows are in no bank
            self._copy.load(teacher.weights())
            self._loads = teacher.loads
        self._graph(*(teacher.ema.averages if teacher.ema else (bank.values for bank in teacher.banks)))
