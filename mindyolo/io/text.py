"""Reads text and YAML files in any common encoding and line ending. Bytes become text here and nowhere else."""

import codecs
import itertools
import logging
import os
import re
import stat
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from mindyolo.errors import InputError
from mindyolo.io.yaml_parser import MAX_YAML_BYTES, parse_yaml

__all__ = [
    "MAX_YAML_BYTES",
    "Decoded",
    "decode",
    "decode_file_name",
    "encoding_advice",
    "parse_yaml",
    "peek_text",
    "printable",
    "read_bytes",
    "read_decoded",
    "read_text",
    "read_yaml",
]

logger = logging.getLogger(__name__)

MAX_TEXT_BYTES = 1 << 30

_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_ENCODINGS_WITH_MARK = ("utf-32", "utf-16", "utf-8-sig")
# Without a mark, a Latin first character or a line ending shows the byte order.
_UTF16_LE = re.compile(rb"[^\0]\0|(..)*?[\r\n]\0", re.DOTALL)
_UTF16_BE = re.compile(rb"\0[^\0]|(..)*?\0[\r\n]", re.DOTALL)
_NON_ASCII_WORD = re.compile(rb"[A-Za-z]{0,8}[\x80-\xff][0-9@-~\x80-\xff]*")
# Two accented letters inside a word (Größe, ação), or a usual pair at its end. Each is also a rare character in GBK.
_TWO_ACCENTED_LETTERS = re.compile("[A-Za-z](?:[ß-ÿ]{2}(?=[a-z])|(?:[äöü]ß|ää|öö|éé|çã)(?=[\n-~]))".encode("cp1252"))
_DECLARED_ENCODING = re.compile(rb"\s*<\?xml[^>]*encoding=[\"']([\w.-]+)")
_LATIN_1 = re.compile(r"(iso)?[-_]?8859[-_]1|latin[-_]?1?|l1", re.IGNORECASE)
_SAMPLE_WORDS = 2000
_SAMPLE_BYTES = 1 << 16
_MAX_NAMES_SHOWN = 100


class Decoded(NamedTuple):
    text: str
    """With "\\n" line endings."""
    guessed_encoding: str
    """Empty for ASCII, UTF-8, and a file with a byte-order mark."""


def read_bytes(path: Path | str, limit: int) -> bytes:
    """Return the content of a regular file of at most `limit` bytes."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "special"
            raise InputError(f"{path} is {kind}, not a file.")
        if status.st_size > limit:
            raise InputError(f"{path} is over the limit of {limit >> 20:,} MB for such a file. Is it the right one?")
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def _is_valid(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except (LookupError, ValueError):
        return False
    return True


def _looks_chinese(sample: bytes) -> bool:
    """Whether most non-ASCII bytes come in pairs. chardet reads a Chinese character beside Latin letters as Western."""
    characters = re.findall(rb"[\x80-\xff].", sample, re.DOTALL)
    pairs = sum(character[1] >= 0x80 for character in characters)
    western_pairs = len(_TWO_ACCENTED_LETTERS.findall(sample))
    return 2 * (pairs - western_pairs) >= len(characters)


def _sample_and_candidates(data: bytes) -> tuple[bytes, tuple[str, ...]]:
    """What to give chardet. The last candidate is the answer when chardet has no opinion.

    chardet is made for prose. Given a whole label file, it misreads about one GBK file in seven, because the ASCII of
    XML or JSON outweighs the names, and it rejects short UTF-16.
    """
    start = data[:_SAMPLE_BYTES]
    if data.startswith(_BYTE_ORDER_MARKS):
        return start, _ENCODINGS_WITH_MARK
    if b"\0" in data:
        if _UTF16_LE.match(start):
            return start, ("utf-16-le",)
        if _UTF16_BE.match(start):
            return start, ("utf-16-be",)
        return start, ("utf-16-le", "utf-16-be", "utf-8")
    words = itertools.islice(_NON_ASCII_WORD.finditer(data), _SAMPLE_WORDS)
    sample = b"".join(word[0] + b"\n" for word in words)
    if not _is_valid(data, "cp1252") or (_looks_chinese(sample) and _is_valid(data, "gb18030")):
        return sample, ("gb18030",)
    # Other code pages, such as Shift-JIS, are left out: they would claim some GBK and Windows-1252 files.
    return sample, ("gb18030", "cp1252")


def _encoding_of(data: bytes, declared: str = "") -> str:
    """UTF-8 if the bytes are valid in it, else the encoding that the file declares, else chardet's answer."""
    if b"\0" not in data:
        for encoding in ("utf-8", declared):
            if _is_valid(data, encoding):
                return encoding

    import chardet  # slow to import, and most runs read only UTF-8

    sample, candidates = _sample_and_candidates(data)
    result = chardet.detect(sample, include_encodings=candidates, no_match_encoding=None, compat_names=False)
    return result["encoding"] or candidates[-1]


def _declared_encoding(data: bytes) -> str:
    """What an XML header states. expat cannot use it: it refuses GBK, and tools often write another encoding."""
    match = _DECLARED_ENCODING.match(data)
    declared = match[1].decode() if match else ""
    return "cp1252" if _LATIN_1.fullmatch(declared) else declared  # what Windows writes under that name


def decode(data: bytes, source: Path | str, given: str = "") -> Decoded:
    """Turn a file's bytes into text. `source` names it in errors. `given` is its encoding, if it is not Unicode."""
    declared = _declared_encoding(data)
    encoding = _encoding_of(data, given or declared)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}, line {line}: the text is in no known encoding. Save it as UTF-8.") from None
    if "\0" in text:
        raise InputError(f"{source} holds zero bytes, so it is damaged or is not text. Save it again as UTF-8.")
    text = text.replace("\ufeff", "")  # files that were joined keep a byte-order mark each
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.removesuffix("\x1a")  # the end-of-file mark of DOS
    if encoding in ("utf-8", given) or (encoding in _ENCODINGS_WITH_MARK and encoding != declared):
        return Decoded(text, "")
    return Decoded(text, "Windows-1252" if encoding == "cp1252" else encoding.upper())


def decode_file_name(name: bytes) -> str:
    """A file name is UTF-8, or else GBK from Chinese Windows. Bytes that fit neither become U+FFFD.

    This is a fixed rule and not a guess by chardet, because file names decide which images are held out.
    """
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("gb18030", "replace")


def encoding_advice(encoding: str, class_names: Iterable[str] = ()) -> str:
    """What to tell the user about a file whose encoding was guessed. It follows the file's name and a colon."""
    advice = f"it is not UTF-8, so it was read as {encoding}, which may be wrong."
    names = sorted(dict.fromkeys(class_names), key=str.isascii)  # the doubtful names come first
    if names:
        shown = printable(", ".join(names[:_MAX_NAMES_SHOWN]))
        if len(names) > _MAX_NAMES_SHOWN:
            shown += f" and {len(names) - _MAX_NAMES_SHOWN:,} more"
        advice += f" The class names were read as: {shown}."
    return f"{advice} Save the file as UTF-8."


def read_decoded(path: Path | str, limit: int = MAX_TEXT_BYTES, given: str = "") -> Decoded:
    """Read a text file, for a caller that reports a guessed encoding itself."""
    return decode(read_bytes(path, limit), path, given)


def read_text(path: Path, limit: int = MAX_TEXT_BYTES, given: str = "") -> str:
    """Return a file's text with "\\n" line endings. Logs a warning if the encoding was guessed."""
    text, guessed_encoding = read_decoded(path, limit, given)
    if guessed_encoding:
        logger.warning("%s: %s", path, encoding_advice(guessed_encoding))
    return text


def peek_text(path: str) -> str:
    """The start and the end of a file, to search for keywords without reading it all. Empty if it cannot be read."""
    if not os.path.isfile(path):  # opening a pipe would wait for ever
        return ""
    try:
        with open(path, "rb") as file:
            data = file.read(_SAMPLE_BYTES)
            size = os.fstat(file.fileno()).st_size
            file.seek(max(len(data), size - _SAMPLE_BYTES))
            data += file.read()
    except OSError:
        return ""
    text = data.decode(_encoding_of(data), "replace")
    return text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff")


def _class_names_in(values: Any) -> list[str]:
    """The entries of every `names` or `data.names` key, at any depth."""
    if isinstance(values, list):
        return [name for item in values for name in _class_names_in(item)]
    if not isinstance(values, dict):
        return []
    names: list[str] = []
    for key, value in values.items():
        if key in ("names", "data.names") and isinstance(value, list | dict):
            entries = value.values() if isinstance(value, dict) else value
            names += map(str, entries)
        else:
            names += _class_names_in(value)
    return names


def read_yaml(path: Path) -> Any:
    """Return the plain values of a file's first YAML document; None if it is empty.

    If the encoding was guessed, logs a warning that shows the file's class names.
    """
    text, guessed_encoding = read_decoded(path, MAX_YAML_BYTES)
    values = parse_yaml(text, str(path))
    if guessed_encoding:
        logger.warning("%s: %s", path, encoding_advice(guessed_encoding, _class_names_in(values)))
    return values


def printable(text: str) -> str:
    """`text` with its control characters and undecodable bytes escaped, so that it is safe to print on a terminal."""
    return "".join(ascii(each)[1:-1] if unicodedata.category(each) in ("Cc", "Cs") else each for each in text)
