import subprocess
import sys
import tempfile

from mindyolo.runtime import scratch
from tests.running import ROOT

KILLED = """
import os
from mindyolo.runtime import scratch
path = scratch.new_scratch_path()
with scratch.scratch_folder(path):
    (path / "graph").touch()
    os.kill(os.getpid(), 9)
"""


def test_the_next_compilation_removes_a_killed_runs_folder_but_not_a_live_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    live = scratch.new_scratch_path()
    with scratch.scratch_folder(live):
        subprocess.run([sys.executable, "-c", KILLED], cwd=ROOT)
        assert live.is_dir() and len(list(tmp_path.glob("*/graph"))) == 1
        with scratch.scratch_folder(scratch.new_scratch_path()):
            assert live.is_dir() and not list(tmp_path.glob("*/graph"))
    assert not list(tmp_path.iterdir())
