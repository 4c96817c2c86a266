import random

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from mindyolo.errors import InputError
from mindyolo.io.text import decode, parse_yaml, read_text, read_yaml

TEXT = "names: [猫, 安全帽]\nnote: x\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gbk"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_encodings_and_line_endings(tmp_path, caplog, encoding, ending):
    (tmp_path / "a").write_bytes(TEXT.replace("\n", ending).encode(encoding))
    assert read_text(tmp_path / "a") == TEXT
    assert ("read as GB18030" in caplog.text) == (encoding == "gbk")


@pytest.mark.parametrize(
    "text", ["Müller", "café\n", "piñata, bébés", "Größe", "ação\n", "[é]", "90°", "µm", "süß", "[Gefäß]"]
)
def test_western_text_is_not_taken_for_chinese(text):
    assert decode(text.encode("cp1252"), "x") == (text, "Windows-1252")


@pytest.mark.parametrize("name", ["车", "草莓", "蟑螂", "車輛", "T恤", "SUV车", "皂_ok", "car猢"])
def test_one_chinese_name_among_much_ascii_is_not_taken_for_western(name):
    text = f"<annotation><object><name>{name}</name><pose>Unspecified</pose></object></annotation>"
    assert decode(text.encode("gbk"), "x") == (text, "GB18030")


CHINESE = ["狗", "人", "鸟", "安全帽", "口罩", "行人", "自行车", "烟雾", "裂缝", "划痕", "绝缘子", "锈蚀", "LED灯"]
WESTERN = ["Größe", "Fußgänger", "Tür", "Äpfel", "camión", "niño", "vélo", "garçon", "œuf", "maçã", "blå", "m²"]
FORMS = ["{}\n", "names: [{}]\n", '{{"categories": [{{"id": 1, "name": "{}"}}]}}', "<object><name>{}</name></object>"]


@pytest.mark.parametrize(
    ("encoding", "words", "reported"),
    [
        ("utf-8", CHINESE + WESTERN, ""),
        ("utf-8-sig", CHINESE + WESTERN, ""),
        ("utf-16", CHINESE + WESTERN, ""),
        ("utf-32", CHINESE + WESTERN, ""),
        ("utf-16-le", CHINESE + WESTERN, "UTF-16-LE"),
        ("utf-16-be", CHINESE + WESTERN, "UTF-16-BE"),
        ("gbk", CHINESE, "GB18030"),
        ("cp1252", WESTERN, "Windows-1252"),
    ],
)
def test_random_class_lists_survive_the_round_trip(encoding, words, reported):
    generator = random.Random(0)
    for _ in range(100):
        names = generator.sample(words, generator.randint(1, 5))
        names += generator.sample(["cat", "traffic light", "007"], generator.randint(0, 3))
        generator.shuffle(names)
        text = generator.choice(FORMS).format("\n".join(names))
        saved = text.replace("\n", generator.choice(["\n", "\r\n", "\r"]))
        assert decode(saved.encode(encoding), "x") == (text, reported)


@pytest.mark.parametrize(
    ("content", "message"), [(b"ab\0\0\0\0", "zero bytes"), (b"a\n\x81\n", "line 2.*no known encoding")]
)
def test_what_is_not_text_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        decode(content, "x")


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    with open(tmp_path / "big.yaml", "wb") as file:
        file.truncate(5 << 20)
    for name, message in (("gone", "does not exist"), ("", "is a folder"), ("big.yaml", "limit of 4 MB")):
        with pytest.raises(InputError, match=f"{tmp_path / name} .*{message}"):
            read_yaml(tmp_path / name)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[1e-3, 1E3, -.5, 1., 010, 1_000, 0x10, .inf]", [0.001, 1000.0, -0.5, 1.0, 10, 1000, 16, float("inf")]),
        ("[2024-01-31, 1:30, 2007_000001, None, ~, True]", ["2024-01-31", "1:30", "2007_000001", "None", None, True]),
        ("names: [no, null, 007, 1.10]", {"names": ["no", "null", "007", "1.10"]}),
        ("names: {0: on}", {"names": {0: "on"}}),
        ("a: 1\n---\nb: [", {"a": 1}),
        ("# nothing", None),
        ("a:\n\tb:\t1\n\tc:\n\t\t- 'x\ty'\n\t\t-\tz", {"a": {"b": 1, "c": ["x\ty", "z"]}}),
        ("a:\n\xa0\xa0b:\xa01", {"a": {"b": 1}}),
        ("a: &x {b: 1, c: 1}\nd: {<<: *x, b: 2}", {"a": {"b": 1, "c": 1}, "d": {"b": 2, "c": 1}}),
    ],
)
def test_yaml_values(text, value, caplog):
    assert repr(parse_yaml(text, "x")) == repr(value)
    assert not caplog.text


def test_a_repeated_key_is_pointed_out(caplog):
    assert parse_yaml("a: 1\nb: 2\na: 3", "x.yaml") == {"a": 3, "b": 2}
    assert "x.yaml, line 3: 'a' is given twice" in caplog.text


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))
CHAIN = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: [1, 2\nc: 3", "line 3: not valid YAML.*from line 2"),
        ("a:\n  b:\n\tc: 1", "line 3.*tabs is unclear"),
        ('a: "C:\\data\\x"', "line 1.*single quotes"),
        ("a: 1\nb: \x07", "line 2.*control character"),
        ("a: !!python/name:os.getcwd", "Only plain values"),
        ("a: !!int x", "does not fit"),
        ("a: *nowhere", "line 1"),
        ("a: &x [*x]", "contains it"),
        pytest.param("[" * 100_000, "limit of 64 levels", id="nesting"),
        pytest.param(CHAIN, "limit of 64 levels", id="nesting by aliases"),
        pytest.param(LAUGHS, "limit of 500,000 values", id="expansion"),
    ],
)
def test_bad_yaml_is_named(text, message):
    with pytest.raises(InputError, match=rf"x\.yaml.*{message}"):
        parse_yaml(text, "x.yaml")


PLAIN = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("ab 猫:#-")


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.recursive(PLAIN, lambda inner: st.lists(inner) | st.dictionaries(st.text("abc"), inner), max_leaves=12))
def test_what_pyyaml_writes_is_read_back(value):
    assert parse_yaml(yaml.safe_dump(value, allow_unicode=True), "x") == value
