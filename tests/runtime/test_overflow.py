"""Ascend 910A turns Inf into the largest value and NaN into 0, and sets a register. This is a stand-in for that."""

import numpy as np
import pytest

from mindyolo.runtime.ms import Tensor, ms
from tests.engine.stepping import RATES, batch, everything, half, make_step


def test_an_overflow_that_leaves_only_finite_values_is_skipped_and_evaluations_is_forgotten(monkeypatch):
    step = make_step(ms_jit=False)
    register = []
    other = make_step(ms_jit=False)
    step._update_cell.overflow.has_register = other._update_cell.overflow.has_register = True

    def all_finite(tensors):
        clean = not register
        register.clear()
        return Tensor(clean)

    def update_changes_weights(overflows):
        before = everything(step)
        step.accumulate(*batch(step, half(step, 0, 0)))
        register.extend([True] * overflows)
        step.update(RATES)
        return any(not np.array_equal(values, before[name]) for name, values in everything(step).items())

    monkeypatch.setattr(ms.amp, "all_finite", all_finite)
    assert not update_changes_weights(overflows=True) and update_changes_weights(overflows=False)
    register.append("set by an evaluation")
    step.forget_overflow()
    assert update_changes_weights(overflows=False) and step.counters()["overflows"] == 1

    step.accumulate(*batch(step, half(step, 0, 0)))
    register.append("set by the other model's pass")
    other.accumulate(*batch(other, half(other, 0, 0)))
    step.update(RATES)
    other.update(RATES)
    assert (step.counters()["overflows"], other.counters()["overflows"]) == (1, 1)


@pytest.mark.slow
def test_the_registers_path_compiles_and_skips():
    """With MindSpore's own check, which on CPU looks at the values."""
    step = make_step()
    step._update_cell.overflow.has_register = True
    for spoilt in (False, True, False):
        images, targets = batch(step, half(step, 0, 0))
        if spoilt:
            targets["valid"][0, 0] = np.inf
        step.accumulate(images, targets)
        step.update(RATES)
    assert step.counters()["overflows"] == 1
