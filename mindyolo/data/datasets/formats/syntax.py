"""Parses the JSON, XML and CSV of label files. Bad syntax raises a LabelError with its line."""

import contextlib
import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

from mindyolo.data.datasets.problems import LabelError

# A string or comment that is never closed matches to the end, so that no text is searched twice.
_STRING_COMMENT_OR_TRAILING_COMMA = re.compile(
    r'("(?:[^"\\\n]|\\.)*"?)|//[^\n]*|/\*.*?(?:\*/|\Z)|,(?=\s*[\]}])', re.DOTALL
)
_XML_DECLARATION = re.compile(r"\A(\s*)<\?xml[^>]*\?>")

ObjectHook = Callable[[dict[str, Any]], Any]


def _lenient_json(text: str, object_hook: ObjectHook | None) -> Any:
    """`json.loads`, which also accepts the comments and trailing commas of a file that was edited by hand."""
    try:
        return json.loads(text, object_hook=object_hook, strict=False)
    except json.JSONDecodeError as error:
        if error.pos >= len(text.rstrip()) or text[error.pos] not in "/]},":
            raise
    # They become spaces, so that errors keep their line. Twice, since a comment can follow a trailing comma.
    for _ in range(2):
        text = _STRING_COMMENT_OR_TRAILING_COMMA.sub(lambda match: match[1] or re.sub(".", " ", match[0]), text)
    return json.loads(text, object_hook=object_hook, strict=False)


def parse_json(text: str, object_hook: ObjectHook | None = None) -> Any:
    try:
        return _lenient_json(text, object_hook)
    except json.JSONDecodeError as error:
        ended = error.pos >= len(error.doc.rstrip()) or "Unterminated" in error.msg
        cause = "it ends too soon; copy or export it again" if ended else f"{error.msg} at column {error.colno}"
        raise LabelError(f"not valid JSON: {cause}.", error.lineno) from None
    except (RecursionError, ValueError):
        raise LabelError("it nests too deeply or has too long a number to be a label file.") from None


@contextlib.contextmanager
def _safe_xml(text: str) -> Iterator[str]:
    """Gives the text to parse, and turns the parser's errors into ours."""
    if "<!ENTITY" in text:
        raise LabelError("the XML defines entities, which are not allowed. Remove its <!DOCTYPE>.")
    if "<!ATTLIST" in text:  # a default value is copied into every element
        raise LabelError("the XML defines default attributes, which are not allowed. Remove its <!DOCTYPE>.")
    try:
        yield _XML_DECLARATION.sub(r"\1", text)
    except ElementTree.ParseError as error:
        cause = expat.ErrorString(error.code) if text.strip() else "the file is empty"
        hint = "Write & as &amp;." if re.search(r"&(?!#?\w+;)", text) else "Save or export it again."
        raise LabelError(f"not valid XML ({cause}). {hint}", error.position[0]) from None


def parse_xml(text: str) -> ElementTree.Element:
    with _safe_xml(text) as safe:
        return ElementTree.fromstring(safe)


def xml_elements(text: str) -> Iterator[ElementTree.Element]:
    """Each element as it ends, so that the caller can clear those that it has read."""
    with _safe_xml(text) as safe:
        for _, element in ElementTree.iterparse(io.StringIO(safe)):
            yield element


def csv_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row that is not empty."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise LabelError(f"not valid CSV: {error}. Look for a quote that is not closed.", reader.line_num) from None
