"""Text and YAML as people save them: any common encoding and line ending, within stated limits."""

import codecs
import logging
import os
import re
import stat
import unicodedata
from pathlib import Path
from typing import Any, ClassVar

import yaml

from mindyolo.errors import InputError

logger = logging.getLogger(__name__)

MAX_TEXT_BYTES = 1 << 30
MAX_YAML_BYTES = 4 << 20
MAX_YAML_DEPTH = 64
MAX_YAML_VALUES = 500_000  # with every alias written out

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_TAG = "tag:yaml.org,2002:"


def read_bytes(path: Path | str, limit: int) -> bytes:
    """Return the content of a regular file of at most `limit` bytes."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is {'a folder' if stat.S_ISDIR(status.st_mode) else 'special'}, not a file.")
        if status.st_size > limit:
            raise InputError(f"{path} is over the limit of {limit >> 20:,} MB for such a file. Is it the right one?")
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def _is_chinese(data: bytes) -> bool:
    """Western text often decodes as GB18030 by accident, but then pairs an accented letter with an ASCII one."""
    try:
        wide = re.findall(r"[^\x00-\x7f]", data[: 1 << 20].decode("gb18030"))
    except UnicodeDecodeError as error:
        return error.start >= (1 << 20) - 4
    return 2 * sum(character.encode("gb18030")[1] >= 0x80 for character in wide) >= len(wide)


def decode(data: bytes, source: Path | str) -> tuple[str, str]:
    """Return the text with "\\n" line ends, and the encoding if it had to be guessed ("" for Unicode)."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "") if data[:1] > b"\x7f" else ""
    if not encoding and b"\0" in data[:2]:
        encoding = "utf-32" if data.startswith(codecs.BOM_UTF32_BE) else "utf-16-le" if data[0] else "utf-16-be"
    guess = ""
    try:
        try:
            text = data.decode(encoding or "utf-8")
        except UnicodeDecodeError:
            if encoding:
                raise
            guess = "GB18030" if _is_chinese(data) else "Windows-1252"
            text = data.decode(guess)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}, line {line}: the text is in no known encoding. Save it as UTF-8.") from None
    if "\0" in text:
        raise InputError(f"{source} holds zero bytes, so it is damaged or is not text. Save it again as UTF-8.")
    if not text.isascii():
        text = text.replace("\ufeff", "")  # files that were joined keep a mark each
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a"), guess


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """Return a file's text with "\\n" line ends. One that is not Unicode is read as GB18030, with a notice."""
    text, guess = decode(read_bytes(path, limit), path)
    if guess:
        logger.warning("%s is not UTF-8, so it was read as %s.", path, guess)
    return text


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """YAML 1.1 without its surprises: `1e-3` is a float, `010` is ten, and dates and `1:30` are text."""

    yaml_implicit_resolvers: ClassVar[dict[str, list[tuple[str, re.Pattern[str]]]]] = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.removeprefix(_TAG) in ("bool", "null", "merge")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.repeated: dict[int, str] = {}  # line: a key that its mapping already has
        self.flattened: set[yaml.Node] = set()

    def construct_integer(self, node: yaml.ScalarNode) -> int:
        return int(node.value, 16 if "x" in node.value else 10)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        if node in self.flattened:  # its merged keys would now look like repeats
            return
        self.flattened.add(node)
        seen: set[str] = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:
                self.repeated[key.start_mark.line + 1] = key.value
            seen.add(key.value)
            if key.value.lower() == "names" and isinstance(value, yaml.CollectionNode):
                for item in value.value:  # classes called `no`, `null` or `007` keep their spelling
                    name = item[1] if isinstance(item, tuple) else item
                    if isinstance(name, yaml.ScalarNode):
                        name.tag = _TAG + "str"
        super().flatten_mapping(node)


_Loader.add_implicit_resolver(_TAG + "int", re.compile(r"[-+]?\d+(_\d{3})*$|0x[\da-fA-F]+$", re.A), "-+0123456789")
_Loader.add_implicit_resolver(
    _TAG + "float",
    re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$|[-+]?\.(inf|Inf|INF)$|\.(nan|NaN|NAN)$", re.A),
    "-+.0123456789",
)
_Loader.add_constructor(_TAG + "int", _Loader.construct_integer)


def _check_limits(text: str, source: str) -> None:
    """Measure the first document from the parser's events, before anything is built or expanded."""
    values = 0
    opened: list[tuple[str | None, int]] = []  # each open collection's anchor, and the count at its start
    deepest = [0]  # for the document and each open collection, the greatest depth reached inside it
    anchors: dict[str | None, tuple[int, int]] = {}  # anchor: values, levels
    for event in yaml.parse(text, _Loader):
        where = f"{source}, line {event.start_mark.line + 1 if event.start_mark else 1}"
        if isinstance(event, yaml.DocumentEndEvent):
            return
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            deepest.append(len(opened))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before) = opened.pop()
            depth = deepest.pop()
            anchors[anchor] = (values - before, depth - len(opened))
            deepest[-1] = max(deepest[-1], depth)
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise InputError(f"{where}: the alias *{event.anchor} refers to a value that contains it.")
            size, levels = anchors.get(event.anchor, (1, 0))
            values += size
            deepest[-1] = max(deepest[-1], len(opened) + levels)
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
        if deepest[-1] > MAX_YAML_DEPTH:
            raise InputError(f"{where}: the YAML nests deeper than the limit of {MAX_YAML_DEPTH} levels.")
        if values > MAX_YAML_VALUES:
            raise InputError(f"{where}: with its aliases, the YAML is over the limit of {MAX_YAML_VALUES:,} values.")


def _load(text: str, source: str) -> tuple[Any, dict[int, str]]:
    _check_limits(text, source)
    loader = _Loader(text)
    try:
        return (loader.get_data() if loader.check_data() else None), loader.repeated
    except (ValueError, KeyError, AttributeError) as error:  # PyYAML lets these out for `!!int x` and the like
        raise InputError(f"{source}: a value does not fit its YAML type ({error}). Put it in quotes.") from None
    finally:
        loader.dispose()


def _load_with_tabs(text: str, source: str) -> tuple[Any, dict[int, str]] | None:
    """Read text that is indented with tabs, if every usual tab width that parses gives the same values."""
    readings = []
    for width in (2, 4, 8):
        spaced = "\n".join(
            line[:end].expandtabs(width) + line[end:]
            for line in text.split("\n")
            for end in [len(line) - len(line.lstrip(" \t-"))]
        )
        try:
            readings.append(_load(spaced, source))
        except yaml.YAMLError:
            continue
    return readings[0] if readings and all(reading == readings[0] for reading in readings) else None


def _explain(error: yaml.YAMLError, text: str, source: str) -> InputError:
    lines = text.split("\n")
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        number = min(error.problem_mark.line, len(text.rstrip().split("\n")) - 1)
        cause = str(error.problem)
        if error.context_mark and error.context_mark.line < number:
            cause += f" ({error.context} from line {error.context_mark.line + 1})"
    else:
        number = next((i for i, line in enumerate(lines) if not line.replace("\t", "").isprintable()), 0)
        cause = "it has a control character"
    line = lines[number]
    if "nesting" in cause:  # the parser looks ahead, and can reach its own limit before we see ours
        hint = f"Stay within the limit of {MAX_YAML_DEPTH} levels."
    elif line.startswith("```"):
        hint = "Remove the ``` lines that were copied with the text."
    elif "\t" in line:
        hint = "Indent with spaces: the depth of these tabs is unclear."
    elif "escape" in cause or "hexdecimal" in cause:
        hint = "Put Windows paths in single quotes, or write them with /."
    elif "constructor" in cause:
        hint = "Only plain values are allowed: remove the tag."
    elif re.search("[\uff1a\uff0c]", text):
        hint = "Use ASCII colons and commas, not full-width ones."
    else:
        hint = "Check the indentation, brackets and quotes."
    return InputError(f"{source}, line {number + 1}: not valid YAML: {cause}, at {line.strip()[:60]!r}. {hint}")


def parse_yaml(text: str, source: str) -> Any:
    """Return the plain values of the first YAML document in `text`. `source` names the text in errors."""
    if len(text) > MAX_YAML_BYTES:
        raise InputError(f"{source} is over the limit of {MAX_YAML_BYTES >> 20} MB for YAML.")
    # Text that is pasted from a web page has no-break spaces, which YAML would take as part of a key.
    text = text.replace("\xa0", " ")
    try:
        value, repeated = _load(text, source)
    except UnicodeEncodeError:
        raise InputError(f"{source} is not valid Unicode text.") from None
    except yaml.YAMLError as error:
        reading = _load_with_tabs(text, source) if "\t" in text else None
        if reading is None:
            raise _explain(error, text, source) from None
        value, repeated = reading
    for line, key in repeated.items():
        logger.warning("%s, line %d: '%s' is given twice, and the later value is used.", source, line, key)
    return value


def read_yaml(path: Path) -> Any:
    """Return the plain values of a file's first YAML document; None if it is empty."""
    return parse_yaml(read_text(path, MAX_YAML_BYTES), str(path))


def printable(text: str) -> str:
    """`text` with its control characters and undecodable bytes spelt out, so that it cannot steer a terminal."""
    return "".join(ascii(each)[1:-1] if unicodedata.category(each) in ("Cc", "Cs") else each for each in text)
