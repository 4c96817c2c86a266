"""The screen, the log file and the progress bars."""

import io
import logging
import sys

from mindyolo.io.logging import Output, progress_bar

logger = logging.getLogger("mindyolo.test")


def messages_in(path):
    return [line.split(" ", 2)[2] for line in path.read_text(encoding="utf-8").splitlines()]


def test_the_file_gets_earlier_lines_and_those_that_the_screen_hides(tmp_path, capsys):
    with Output() as output:
        logger.info("first")
        output.set_level("WARNING")
        output.log_to(tmp_path / "logs" / "a.log")
        logger.info("second")
        logger.warning("third")
        assert messages_in(tmp_path / "logs" / "a.log") == ["INFO first", "INFO second", "WARNING third"]
    assert capsys.readouterr().out == "first\nWarning: third\n"


def test_an_inner_output_replaces_the_outer_and_leaves_nothing_behind(capsys):
    handlers = list(logging.getLogger("mindyolo").handlers)
    with Output(bars=True):
        with Output(speaks=False, bars=True), progress_bar("Hidden", 1) as bar:
            logger.info("hidden")
            assert not bar.visible
        logger.info("shown")
        assert capsys.readouterr().out == "shown\n"
        with progress_bar("Copying", 2) as bar:
            bar.advance(1)
    assert "Copying" in capsys.readouterr().out
    assert logging.getLogger("mindyolo").handlers == handlers
    with progress_bar("Outside", 1) as bar:
        assert not bar.visible


def test_a_screen_that_lacks_a_character_shows_its_code(monkeypatch):
    screen = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr(sys, "stdout", screen)
    with Output():
        logger.info("猫")
    assert screen.buffer.getvalue() == b"\\u732b\n"


def test_a_closed_pipe_and_an_unwritable_file_do_not_end_the_run(tmp_path, capsys, monkeypatch):
    class ClosedPipe(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    path = tmp_path / "a.log"
    path.mkdir()
    with monkeypatch.context() as patch, Output() as output:
        patch.setattr(sys, "stdout", ClosedPipe())
        output.log_to(path)
        logger.info("lost")
        path.rmdir()
        logger.info("kept")
    assert messages_in(path) == ["INFO kept"]
    assert capsys.readouterr().err == ""
