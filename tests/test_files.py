import errno
import fcntl
import os
import re
import subprocess
import sys

import pytest

from mindyolo.errors import RunError
from mindyolo.io.files import Lock, atomic_path, link_atomic, write_atomic, writing
from tests.running import ROOT


def test_a_failed_write_leaves_the_old_file_and_names_it(tmp_path):
    write_atomic(tmp_path / "file", "old")
    with pytest.raises(OSError) as caught, atomic_path(tmp_path / "file") as partial:
        partial.write_text("ne")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert caught.value.filename == str(tmp_path / "file")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}


def test_replacing_a_file_leaves_its_other_name_alone(tmp_path):
    write_atomic(tmp_path / "last", "one")
    for _ in range(2):
        link_atomic(tmp_path / "last", tmp_path / "best")
    write_atomic(tmp_path / "last", "two")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"last": "two", "best": "one"}


def test_a_lock_dies_with_its_owner_and_leaves_no_file(tmp_path):
    program = (
        "import sys, pathlib, mindyolo.io.files as f; f.Lock(pathlib.Path(sys.argv[1])).acquire(); print(); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", program, tmp_path / "lock"], cwd=ROOT, **pipes) as owner:
        owner.stdout.readline()
        assert not Lock(tmp_path / "lock").try_acquire()
        owner.kill()
    with Lock(tmp_path / "lock"):
        assert not Lock(tmp_path / "lock").try_acquire()
    assert not list(tmp_path.iterdir())


def test_a_mount_that_cannot_lock_falls_back_to_the_local_disk(tmp_path, monkeypatch):
    flock = fcntl.flock
    mount = tmp_path / "mount"

    def refuse_on_mount(descriptor, operation):
        if any(mount.iterdir()):
            raise OSError(errno.ENOLCK, "No locks available")
        flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", refuse_on_mount)
    with Lock(mount / "lock") as lock:
        assert not Lock(mount / "lock").try_acquire()
    assert not lock.path.exists() and not list(mount.iterdir())


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        (errno.ENOSPC, "disk space"),
        (errno.EDQUOT, "larger quota"),
        (errno.EACCES, "permissions"),
        (errno.EROFS, "can be written"),
        (errno.EMFILE, "ulimit -n"),
        (errno.ESTALE, "network disk"),
        (errno.EXDEV, "link."),
    ],
)
def test_an_os_error_gets_the_advice_of_its_errno(code, advice):
    with pytest.raises(RunError) as caught, writing():
        raise OSError(code, os.strerror(code), "out.json")
    assert f"out.json failed: {os.strerror(code)}." in str(caught.value)
    assert advice in str(caught.value)
    assert ("disk space" in str(caught.value)) == (code == errno.ENOSPC)


def test_the_advice_for_too_many_open_files_works(tmp_path):
    program = "import mindyolo.io.files as f\nwith f.writing(): files = [open(f'{n}.txt', 'w') for n in range(100)]"

    def run_after(command):
        line = f'ulimit -Sn 64; {command}; "$0" -c "$1"'
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        words = ["sh", "-c", line, sys.executable, program]
        return subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)

    advice = re.search("may open 64 files.*`(.*)`", run_after("true").stderr)[1]
    assert run_after(advice).returncode == 0
