"""Parses YAML with PyYAML, accepts what people type by hand, and limits nesting and aliases.

No YAML library accepts tab indentation, keeps `names: [007, no]` as text, or limits aliases, so this file adds those.
"""

import logging
import re
from typing import Any, ClassVar

import yaml

from mindyolo.errors import InputError

logger = logging.getLogger(__name__)

MAX_YAML_BYTES = 4 << 20
MAX_YAML_DEPTH = 64
MAX_YAML_VALUES = 500_000  # with every alias expanded

_TAG = "tag:yaml.org,2002:"
_KEPT_TAGS = (_TAG + "bool", _TAG + "null", _TAG + "merge")
_INTEGER = re.compile(r"[-+]?\d+(_\d{3})*$|0x[\da-fA-F]+$", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$|[-+]?\.(inf|Inf|INF)$|\.(nan|NaN|NAN)$", re.ASCII)


def _keep_as_text(names: yaml.CollectionNode) -> None:
    """Classes called `no`, `null` or `007` keep their spelling."""
    for item in names.value:
        name = item[1] if isinstance(item, tuple) else item
        if isinstance(name, yaml.ScalarNode):
            name.tag = _TAG + "str"


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """YAML 1.1 without its surprises: `1e-3` is a float, `010` is ten, and dates and `1:30` are text."""

    yaml_implicit_resolvers: ClassVar[dict[str, list[tuple[str, re.Pattern[str]]]]] = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag in _KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.repeated: dict[int, str] = {}  # line: a key that its mapping already has
        self.flattened: set[yaml.Node] = set()

    def construct_integer(self, node: yaml.ScalarNode) -> int:
        base = 16 if "x" in node.value else 10
        return int(node.value, base)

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
                _keep_as_text(value)
        super().flatten_mapping(node)


_Loader.add_implicit_resolver(_TAG + "int", _INTEGER, "-+0123456789")
_Loader.add_implicit_resolver(_TAG + "float", _FLOAT, "-+.0123456789")
_Loader.add_constructor(_TAG + "int", _Loader.construct_integer)


class _TextLoader(_Loader):
    """Every plain value is text."""

    yaml_implicit_resolvers: ClassVar[dict[str, list[tuple[str, re.Pattern[str]]]]] = {
        "<": _Loader.yaml_implicit_resolvers["<"]  # the merge key
    }


class _TagIgnoringLoader(_Loader):
    """A value with a `!!python/` tag is read as the mapping, list or text that it is written as."""

    def construct_untagged(self, _: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        return node.value


_TagIgnoringLoader.add_multi_constructor(_TAG + "python/", _TagIgnoringLoader.construct_untagged)


def _check_limits(text: str, source: str) -> None:
    """Measure the first document from the parser's events, before anything is built or expanded."""
    values = 0
    opened: list[tuple[str | None, int]] = []  # each open collection's anchor, and the count at its start
    deepest = [0]  # for the document and each open collection, the greatest depth reached inside it
    anchors: dict[str | None, tuple[int, int]] = {}  # anchor: values, levels
    for event in yaml.parse(text, _Loader):
        line = event.start_mark.line + 1 if event.start_mark else 1
        where = f"{source}, line {line}"
        if isinstance(event, yaml.DocumentEndEvent):
            return
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            deepest.append(len(opened))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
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


def _load(text: str, source: str, loader_class: type[_Loader]) -> tuple[Any, dict[int, str]]:
    """The values of the first document, and its repeated keys by line."""
    _check_limits(text, source)
    loader = loader_class(text)
    try:
        values = loader.get_data() if loader.check_data() else None
        return values, loader.repeated
    except (ValueError, KeyError, AttributeError) as error:  # PyYAML lets these out for `!!int x` and the like
        raise InputError(f"{source}: a value does not fit its YAML type ({error}). Put it in quotes.") from None
    finally:
        loader.dispose()


def _expand_indentation(line: str, tab_width: int) -> str:
    content = line.lstrip(" \t-")
    indentation = line[: len(line) - len(content)]
    return indentation.expandtabs(tab_width) + content


def _load_with_tabs(text: str, source: str, loader_class: type[_Loader]) -> tuple[Any, dict[int, str]] | None:
    """Read text that is indented with tabs, if every usual tab width that parses gives the same values."""
    readings = []
    for width in (2, 4, 8):
        spaced = "\n".join(_expand_indentation(line, width) for line in text.split("\n"))
        try:
            readings.append(_load(spaced, source, loader_class))
        except yaml.YAMLError:
            continue
    if readings and all(reading == readings[0] for reading in readings):
        return readings[0]
    return None


def _explain(error: yaml.YAMLError, text: str, source: str) -> InputError:
    lines = text.split("\n")
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        last_line = text.rstrip().count("\n")
        number = min(error.problem_mark.line, last_line)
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


def _parse(text: str, source: str, loader_class: type[_Loader]) -> tuple[Any, dict[int, str]]:
    if len(text) > MAX_YAML_BYTES:
        raise InputError(f"{source} is over the limit of {MAX_YAML_BYTES >> 20} MB for YAML.")
    # Text that is pasted from a web page has no-break spaces, which YAML would take as part of a key.
    text = text.replace("\xa0", " ")
    try:
        return _load(text, source, loader_class)
    except UnicodeEncodeError:
        raise InputError(f"{source} is not valid Unicode text.") from None
    except yaml.YAMLError as error:
        reading = _load_with_tabs(text, source, loader_class) if "\t" in text else None
        if reading is None:
            raise _explain(error, text, source) from None
        return reading


def parse_yaml(text: str, source: str, *, ignore_python_tags: bool = False) -> Any:
    """Return the plain values of the first YAML document in `text`. `source` names the text in errors."""
    value, repeated = _parse(text, source, _TagIgnoringLoader if ignore_python_tags else _Loader)
    for line, key in repeated.items():
        logger.warning("%s, line %d: '%s' is given twice, and the later value is used.", source, line, key)
    return value


def parse_yaml_as_text(text: str, source: str) -> Any:
    """Like `parse_yaml`, but 007, 1.10, no and null stay text."""
    value, _ = _parse(text, source, _TextLoader)
    return value


def is_one_yaml_value(text: str) -> bool:
    """False for text such as `[b]/val`, of which `parse_yaml` would read only the start."""
    try:
        return sum(isinstance(event, yaml.DocumentStartEvent) for event in yaml.parse(text, _Loader)) == 1
    except (yaml.YAMLError, UnicodeEncodeError):
        return False
