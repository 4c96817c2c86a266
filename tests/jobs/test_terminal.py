"""What a terminal does to a run: it closes, or the user presses Ctrl-C or Ctrl-Z."""

import signal
import sys
import time

import pytest

from mindyolo.checkpoint.run_dir import RunFolder
from tests.running import EAGER, ROOT, TINY, hook, in_ci, mpirun, program, run, train_command
from tests.terminal import Terminal

pytestmark = pytest.mark.slow
LAUNCHERS = ["one process", "devices", "mpirun"]
CTRL_C = "\x03"
CTRL_Z = "\x1a"


@pytest.fixture
def start(shapes, tmp_path):
    """Starts a run with a loader worker and plots, and returns once it has logged an update."""

    def start_run(launcher, *flags, before=()):
        chatty = hook("Chatty", until=tmp_path / "hurry")
        flags = ["--epochs", 20, "--plots", True, "--data.num_parallel_workers", 1, *chatty, *flags]
        devices = ["--devices", 0, 1] if launcher == "devices" else []
        under = mpirun(2) if launcher == "mpirun" else []
        terminal = Terminal([*before, *under, *train_command(shapes, tmp_path / "run", *flags, *devices)], tmp_path)
        metrics = tmp_path / "run" / "metrics.jsonl"
        terminal.wait_until(lambda: metrics.exists() and metrics.stat().st_size)
        return terminal

    return start_run


def assert_saved(folder, by):
    step = RunFolder(folder).newest_state().document["progress"]["step"]
    log = (folder / "logs" / "rank_0.log").read_text()
    assert step >= 2 and f"Saved at step {step} and stopped: {by}" in log and "ERROR" not in log
    assert '<b class="status stopped">Stopped</b>' in (folder / "report.html").read_text()


@pytest.mark.parametrize("launcher", in_ci(LAUNCHERS, "one process"))
def test_a_closed_terminal_saves_the_run(start, tmp_path, launcher):
    terminal = start(launcher, *EAGER)
    terminal.close()
    terminal.finish(None if launcher == "mpirun" else 128 + signal.SIGHUP)  # mpirun has exit codes of its own
    assert_saved(tmp_path / "run", "SIG" if launcher == "mpirun" else "SIGHUP")


@pytest.mark.parametrize("launcher", in_ci(LAUNCHERS, "one process"))
def test_ctrl_c_is_sigint_although_each_compiled_step_takes_that_signal(start, tmp_path, launcher):
    terminal = start(launcher)
    terminal.type(CTRL_C)
    terminal.finish(None if launcher == "mpirun" else 128 + signal.SIGINT)
    assert_saved(tmp_path / "run", "SIG" if launcher == "mpirun" else "SIGINT")


@pytest.mark.exhaustive
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_under_nohup_a_closed_terminal_changes_nothing(start, tmp_path, launcher):
    own_session = [program("setsid"), "--wait"] if launcher == "mpirun" else []  # mpirun acts on SIGHUP under nohup too
    terminal = start(launcher, *EAGER, "--epochs", 3, before=[program("nohup"), *own_session])
    terminal.close()
    terminal.finish(0)
    assert "Finished" in (tmp_path / "nohup.out").read_text()


@pytest.mark.exhaustive
@pytest.mark.parametrize("launcher", ["one process", "devices"])
def test_ctrl_z_suspends_every_rank_and_is_no_hang(start, tmp_path, launcher):
    terminal = start(launcher, "--epochs", 5, "--hang_timeout", 5)
    terminal.type(CTRL_Z)
    time.sleep(2)
    before = (tmp_path / "run" / "metrics.jsonl").read_text()
    time.sleep(7)
    assert (tmp_path / "run" / "metrics.jsonl").read_text() == before
    (tmp_path / "hurry").touch()
    terminal.type("fg\n")
    output = terminal.finish(0)
    assert "Finished" in output and "suspended" not in output


PROGRAM = """
import os, signal, sys, time, numpy, mindyolo

class Signal(mindyolo.Hook):
    def on_update(self, run):
        run.losses()
        os.kill(os.getpid(), number)
        time.sleep(0.1)

config, data, folder = sys.argv[1:]
for number in (signal.SIGINT, signal.SIGHUP):
    try:
        mindyolo.train(config, data=data, save_dir=folder, name="a", resume="auto", hooks=[Signal()])
    except mindyolo.MindYoloError as error:
        print("raised", error.exit_code, error)
mindyolo.load(f"{folder}/a/weights/last.ckpt").predict(numpy.zeros((64, 64, 3), numpy.uint8))
try:
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(5)
except KeyboardInterrupt:
    print("Ctrl-C is the program's own again")
"""


@pytest.mark.exhaustive
def test_the_python_api_stops_as_the_command_does(shapes, tmp_path):
    output = run([sys.executable, "-c", PROGRAM, TINY, shapes, tmp_path], cwd=ROOT)
    assert "raised 130 Stopped by SIGINT" in output and "raised 129 Stopped by SIGHUP" in output
    assert "Saved at step 2" in output and output.endswith("own again\n")
