"""The registry of custom layers, losses and transforms, and the loading of the plugins that define them."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, TypeVar

from mindyolo.errors import InputError
from mindyolo.io.files import user_path

LAYERS: dict[str, Any] = {}
LOSSES: dict[str, Any] = {}
TRANSFORMS: dict[str, Callable[..., Any]] = {}
TASK_HEADS: dict[str, str] = {}
"""The heads that tasks bring, as "module:Class", by their names in layer rows."""
HOW_TO_LOAD = "If it is your own, name the file that registers it in --plugins."
_Named = TypeVar("_Named", bound=Callable[..., Any])


def register_layer(layer: _Named) -> _Named:
    """Let layer rows name this `nn.Cell` class. It is made as `layer(conv, c1, c2, *the row's other arguments)`."""
    LAYERS[layer.__name__] = layer
    return layer


def register_loss(loss: _Named) -> _Named:
    """Let `loss.name` name this `nn.Cell` class. It is made as `loss(nc, strides, **loss.options)`."""
    LOSSES[loss.__name__] = loss
    return loss


def register_transform(transform: _Named) -> _Named:
    """Let `func_name` name this function. It is called as `transform(image, boxes, classes, rng, **its keys)`."""
    TRANSFORMS[transform.__name__] = transform
    return transform


def import_file_or_module(where: str) -> ModuleType:
    """Import `package.module` or `path/to/file.py`. A file is run only once."""
    if not where.endswith(".py"):
        if not all(part.isidentifier() for part in where.split(".")):
            raise ImportError("it is neither a module's name nor a file that ends in .py")
        return importlib.import_module(where)
    path = user_path(where).resolve()
    name = f"mindyolo_user_{path.stem}"
    if getattr(sys.modules.get(name), "__file__", None) != str(path):
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def key_mismatch(name: str, function: Callable[..., Any], supplied: int, keys: Mapping[str, Any]) -> str:
    """An error message if `function` cannot take `supplied` positional arguments and the config's `keys`, else ""."""
    placeholders = [None] * supplied
    try:
        inspect.signature(function).bind(*placeholders, **keys)
    except TypeError as error:
        return f"{name} does not take the keys that the config gives it: {error}."
    return ""


def load_plugins(plugins: Sequence[str]) -> None:
    """Import each plugin, which registers what it defines."""
    for plugin in plugins:
        try:
            import_file_or_module(plugin)
        except (ImportError, OSError, SyntaxError) as error:
            raise InputError(f"The plugin {plugin} cannot be imported: {error}. Check its path and imports.") from None
