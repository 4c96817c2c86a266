import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mindyolo.config.rows import Activation, parse_rows, parse_value


def test_sources_repeats_and_arguments():
    rows = parse_rows(
        [
            [-1, 1, "A", [64, "None", "nearest", "nc", [1, "True"], "-1.5"]],
            [-1, 5, "B", ["act=nn.LeakyReLU(0.1)", "depth_wise = False", "nn.Mish()"]],
            [[-1, 0, -2], 7, "C", []],
        ],
        depth=0.5,
        symbols={"nc": 3},
    )
    assert [(row.sources, row.repeats) for row in rows] == [((-1,), 1), ((0,), 2), ((1, 0, 0), 4)]  # half to even
    assert rows[0].arguments == (64, None, "nearest", 3, [1, True], -1.5)
    assert rows[1].keywords == {"act": Activation("LeakyReLU", (0.1,)), "depth_wise": False}
    assert rows[1].arguments == (Activation("Mish"),)


@pytest.mark.parametrize(
    "text", ["open({!r}, 'w')", "nn.ReLU(open({!r}, 'w'))", "act=[open({!r}, 'w')]", "nc * 2", "a.b"]
)
def test_code_is_refused_and_never_run(tmp_path, text):
    with pytest.raises(ValueError, match=r"row 0: the argument .* is refused"):
        parse_rows([[-1, 1, "A", [text.format(str(tmp_path / "ran"))]]], 1, {"nc": 3})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "row", [[0, 1, "A", []], [-2, 1, "A", []], [-1, 0, "A", []], [-1, 1, "A"], "A", [[], 1, "A", []]]
)
def test_malformed_rows_are_named(row):
    with pytest.raises(ValueError, match="row 0"):
        parse_rows([row], 1, {})


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("nc()[],.-=0 1eN'ReLU", max_size=12))
def test_any_text_parses_or_is_refused(text):
    with contextlib.suppress(ValueError):
        assert isinstance(parse_value(text, {"nc": 3}), int | float | str | list | Activation | type(None) | type(...))
