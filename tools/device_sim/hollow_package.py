"""The `__init__.py` of the stand-ins for `te` and `tbe`, the packages of CANN's operator compiler.

Where `te` exists, MindSpore imports many names from both, for operators that no detector uses. Here every name exists.
"""

import sys
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any


class _Hollow(ModuleType):
    """A module, a function and a decorator, as it is used."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Hollow(name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return arguments[0] if arguments and isinstance(arguments[0], FunctionType) else self


class _Submodules:
    """Finds and loads those that have no file."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name.startswith(f"{__name__}.") else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Hollow(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


sys.meta_path.append(_Submodules())
