"""A path is taken whole, and the ways to write a list of paths still work."""

import contextlib
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mindyolo.cli import predict, train
from mindyolo.cli.args import parse_flags, split_operands
from mindyolo.config.load import load_config, plain_settings
from mindyolo.errors import InputError

ODD_PATHS = [
    "[b]/val/v0.png",
    "[b]",
    "[a,b]",
    "[b",
    "{a}",
    "{a: b}",
    "[a]#1",
    "a,b",
    "a: b",
    "a #b",
    "007",
    "null",
    "lr=1",
]
TRAIN_FLAGS = ["config", "data", "weight", "plugins", "data.train_set", "data.val_set", "data.val_set.night"]


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_taken_whole(path):
    for name in TRAIN_FLAGS:
        assert parse_flags([f"--{name}", path], train.COMMAND.flags)[name] in (path, [path])
    for name in ("config", "plugins", "data.train_set"):
        assert parse_flags([f"--{name}", path, path], train.COMMAND.flags)[name] == [path, path]
    flag_words, operands = split_operands(["--weight", path, path, "--image_path", path, path], predict.COMMAND.flags)
    assert parse_flags(flag_words, predict.COMMAND.flags) == {"weight": path, "image_path": path}
    assert operands == [path, path]


@pytest.mark.parametrize("path", ODD_PATHS)
def test_an_existing_path_is_taken_whole(path):
    for folder in ("a", "b", path):  # the first two are what a list would name
        Path(folder).mkdir(parents=True)
    assert_taken_whole(path)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.text("[]{},:#&*!|>'\"= ab01", min_size=1, max_size=6))
def test_any_existing_name_is_taken_whole(name):
    with contextlib.suppress(FileExistsError):
        os.mkdir(name)
    assert_taken_whole(name)


@pytest.mark.parametrize("path", ["[b]/val", "[ab]*.jpg", "[a]/[b]", "[a]#1", "{a}", "[2024] photos"])
def test_a_pattern_or_a_path_inside_another_folder_is_taken_whole(path):
    assert parse_flags(["--data.val_set", path], train.COMMAND.flags) == {"data.val_set": path}


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("--data.val_set a b", ["a", "b"]),
        ("--data.val_set [a,b]", ["a", "b"]),
        ("--data.val_set [a, '[b]/c']", ["a", "[b]/c"]),
        ("--data.val_set [007, null, 1.10]", ["007", "null", "1.10"]),
        ("--data.val_set {day: a, night: [b, c]}", {"day": "a", "night": ["b", "c"]}),
        ("--data.val_set.night [b, c]", ["b", "c"]),
        ("--plugins a.py,b", ["a.py", "b"]),
        ("--plugins []", []),
        ("--config [a, b] --config c", ["a", "b", "c"]),
        ("--data.names [007, no]", ["007", "no"]),
    ],
)
def test_the_ways_to_write_a_list(line, value):
    assert list(parse_flags(line.split(), train.COMMAND.flags).values()) == [value]


def test_a_name_that_begins_with_a_tilde_and_is_no_users_is_a_plain_name():
    Path("~old copy.yaml").write_text("__BASE__: yolov5n\nweight: ~old copy.ckpt")
    assert plain_settings(load_config("~old copy.yaml"))["weight"] == str(Path.cwd() / "~old copy.ckpt")


def test_a_name_that_the_disk_refuses_gets_a_message():
    with pytest.raises(InputError, match="Use a shorter name"):
        load_config("a" * 300)


def test_text_after_a_list_is_not_dropped():
    with pytest.raises(InputError, match="more text after its closing bracket"):
        parse_flags(["--freeze", "[0]", "[1]"], train.COMMAND.flags)
