"""The layer-row grammar: `[source, repeats, layer, arguments]`. Text is parsed against a whitelist, never run."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mindyolo.errors import InputError, suggest

ACTIVATIONS = ("SiLU", "ReLU", "ReLU6", "LeakyReLU", "Mish", "HSwish", "Identity")
_WORDS = ("nearest", "bilinear", "same", "valid", "pad")
_MAX_ARGUMENT_LENGTH = 200


@dataclass(frozen=True)
class Activation:
    """A call such as `nn.LeakyReLU(0.1)`."""

    name: str
    arguments: tuple[float, ...] = ()


@dataclass(frozen=True)
class Row:
    """One parsed layer row."""

    index: int
    sources: tuple[int, ...]
    """Absolute row numbers; -1 is the network's input."""
    repeats: int
    """After `depth_multiple`."""
    layer: str
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]

    def error(self, cause: str) -> InputError:
        return InputError(f"network row {self.index} ({self.layer}): {cause}")


def _evaluate(node: ast.expr, symbols: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        if node.id in symbols:
            return symbols[node.id]
        if node.id in _WORDS:
            return node.id
        known = [*symbols, *_WORDS, "None", "True", "False"]
        raise ValueError(f"'{node.id}' is not one of {', '.join(known)}.{suggest(node.id, known)}")
    if isinstance(node, ast.List | ast.Tuple):
        return [_evaluate(item, symbols) for item in node.elts]
    if isinstance(node, ast.Call):
        name = ast.unparse(node.func).removeprefix("nn.")
        arguments = node.args + [keyword.value for keyword in node.keywords]
        numbers = [_evaluate(argument, {}) for argument in arguments]
        if name not in ACTIVATIONS or not all(isinstance(number, int | float) for number in numbers):
            raise ValueError(f"only these can be called, with numbers: nn.{', nn.'.join(ACTIVATIONS)}.")
        return Activation(name, tuple(numbers))
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        number = _evaluate(node.operand, {})
        if isinstance(number, int | float):
            return -number
    raise ValueError("expressions are not evaluated; write the value itself.")


def parse_value(value: Any, symbols: Mapping[str, Any]) -> Any:
    """Turn one argument into a number, list, word, Activation or the value of a symbol such as `nc`."""
    if isinstance(value, list | tuple):
        return [parse_value(item, symbols) for item in value]
    if not isinstance(value, str):
        return value
    try:
        if len(value) > _MAX_ARGUMENT_LENGTH:
            raise ValueError(f"it is longer than {_MAX_ARGUMENT_LENGTH} characters.")
        expression = ast.parse(value.strip(), mode="eval")
        return _evaluate(expression.body, symbols)
    except SyntaxError:
        raise ValueError(f"the argument {value!r} cannot be read.") from None
    except ValueError as error:
        raise ValueError(f"the argument {value[:_MAX_ARGUMENT_LENGTH]!r} is refused: {error}") from None


def _sources(written: Any, index: int) -> tuple[int, ...]:
    listed = written if isinstance(written, list) and written else [written]
    sources = []
    for source in listed:
        if type(source) is not int or not -index - 1 <= source < index:
            raise ValueError(f"the source {source!r} is not an earlier row.")
        sources.append(index + source if source < 0 else source)
    return tuple(sources)


def _keyword_of(value: Any) -> tuple[str, str] | None:
    """The name and the value's text, for an argument such as `act=nn.ReLU()`."""
    if not isinstance(value, str):
        return None
    name, equals, text = value.partition("=")
    return (name.strip(), text) if equals and name.strip().isidentifier() else None


def _parse_row(row: Any, index: int, depth: float, symbols: Mapping[str, Any]) -> Row:
    if not (isinstance(row, list) and len(row) == 4 and isinstance(row[2], str) and isinstance(row[3], list)):
        raise ValueError(f"{row!r} is not of the form [source, repeats, layer, [arguments]].")
    source, repeats, layer, values = row
    if type(repeats) is not int or repeats < 1:
        raise ValueError(f"repeats must be a whole number from 1, not {repeats!r}.")
    arguments = []
    keywords = {}
    for value in values:
        if keyword := _keyword_of(value):
            name, text = keyword
            keywords[name] = parse_value(text, symbols)
        else:
            arguments.append(parse_value(value, symbols))
    if repeats > 1:
        repeats = max(round(repeats * depth), 1)
    return Row(index, _sources(source, index), repeats, layer, tuple(arguments), keywords)


def parse_rows(written: Sequence[Any], depth: float, symbols: Mapping[str, Any]) -> list[Row]:
    """Parse the backbone and head rows, numbered as one list. Raises ValueError that names the row."""
    rows = []
    for index, row in enumerate(written):
        try:
            rows.append(_parse_row(row, index, depth, symbols))
        except ValueError as error:
            raise ValueError(f"row {index}: {error}") from None
    return rows
