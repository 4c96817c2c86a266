"""Makes the hooks that a config's `hooks` list names."""

import importlib
import importlib.util
import inspect
import sys
from pathlib import Path
from types import ModuleType

from mindyolo.config.parts import HookConfig
from mindyolo.engine.hook import Hook
from mindyolo.errors import InputError, suggest


def _module(where: str) -> ModuleType:
    if not where.endswith(".py"):
        return importlib.import_module(where)
    path = Path(where).expanduser().resolve()
    name = f"mindyolo_hooks_{path.stem}"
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


def load_hook(entry: HookConfig) -> Hook:
    where, _, class_name = entry.name.rpartition(":")
    try:
        module = _module(where)
    except (ImportError, OSError, SyntaxError) as error:
        raise InputError(
            f"The hook {entry.name} cannot be imported: {error}. Check its path and its imports."
        ) from None
    hooks = {name: kind for name, kind in vars(module).items() if isinstance(kind, type) and issubclass(kind, Hook)}
    if class_name not in hooks:
        raise InputError(f"{where} has no subclass of mindyolo.Hook named {class_name}.{suggest(class_name, hooks)}")
    arguments = entry.model_extra or {}
    try:
        inspect.signature(hooks[class_name]).bind(**arguments)
    except TypeError as error:
        raise InputError(f"The hook {entry.name} does not take the keys that the config gives it: {error}.") from None
    hook: Hook = hooks[class_name](**arguments)
    if entry.priority is not None:
        hook.priority = entry.priority
    return hook
