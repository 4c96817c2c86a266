import sys

import pytest

from mindyolo.cli import main
from mindyolo.jobs import probing
from mindyolo.runtime.overflow import Overflow
from tests.running import EAGER, ROOT, TINY, mpirun, run

DOCTOR = ["doctor", "--config", str(TINY)]


def verdicts(output):
    lines = output.split("```")[1].strip().splitlines()
    return {line[:12].strip(): line[12:].partition(":")[0] for line in lines if line[12:].startswith(("ok", "FAILED"))}


@pytest.mark.slow
def test_two_ranks_in_float16():
    output = run([*mpirun(2), sys.executable, "-m", "mindyolo", *DOCTOR, "--ms_amp_level", "O2"], cwd=ROOT)
    assert verdicts(output) == {"All-reduce": "ok", "Step": "ok", "Overflow": "ok"} and output.count("```") == 2
    assert "ranks 0 1;" in output and "compiled, float16" in output and "the step takes" in output


@pytest.mark.slow
def test_a_wrong_gradient_and_a_missed_overflow_fail(shapes, monkeypatch, capsys):
    right = probing.first_gradient
    monkeypatch.setattr(probing, "first_gradient", lambda *trial: (g := right(*trial)) * ([1.1] * (len(g) - 1) + [1]))
    monkeypatch.setattr(Overflow, "construct", lambda self, first, second: second[0] * 0)
    assert main([*DOCTOR, *EAGER, "--data", str(shapes)]) == 1
    assert verdicts(capsys.readouterr().out) == {"Step": "FAILED", "Overflow": "FAILED"}
