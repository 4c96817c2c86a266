import sys

import pytest

from tests.running import ROOT, run

PROGRAM = """
import os, sys
import mindyolo
print(os.environ.get("ONEDNN_MAX_CPU_ISA"))
import mindspore
"""


@pytest.mark.parametrize(("given", "seen"), [(None, "AVX2"), ("ALL", "ALL")])
def test_the_cap_is_set_by_the_time_that_a_script_loads_mindspore(tmp_path, monkeypatch, given, seen):
    (tmp_path / "mindspore.py").write_text("import os\nprint(os.environ.get('ONEDNN_MAX_CPU_ISA'))")
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    environment = {"PYTHONPATH": str(tmp_path)} | ({"ONEDNN_MAX_CPU_ISA": given} if given else {})
    assert run([sys.executable, "-c", PROGRAM], cwd=ROOT, env=environment).split() == [str(given), seen]
