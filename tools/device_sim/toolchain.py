"""Reads the installed MindSpore's libraries, and compiles the stand-ins that they load."""

import functools
import importlib.util
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

NATIVE = Path(__file__).with_name("native")
COMMON_SOURCES = [NATIVE / name for name in ("common.cc", "memory.cc", "collectives.cc")]


class BuildError(Exception):
    """The stand-ins cannot be built on this host."""


def run(*command: object, text_in: str | None = None) -> str:
    words = list(map(str, command))
    try:
        done = subprocess.run(words, input=text_in, capture_output=True, text=True)
    except FileNotFoundError:
        raise BuildError(f"{words[0]} is missing. Install gcc, g++ and binutils.") from None
    if done.returncode:
        raise BuildError(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout


def mindspore_folder() -> Path:
    """Found without importing it: its plugins must not load before the stand-ins are there."""
    spec = importlib.util.find_spec("mindspore")
    if spec is None or spec.origin is None:
        raise BuildError("This Python has no MindSpore. Use the project's environment.")
    return Path(spec.origin).parent


def imported_symbols(*libraries: Path) -> set[str]:
    """With their versions, as in `cudaMalloc@libcudart.so.11.0`."""
    return set(re.findall(r" U (\S+)", run("nm", "--dynamic", "--undefined-only", *libraries)))


def exported_functions(library: Path) -> set[str]:
    return set(re.findall(r" [TW] (\w+)", run("nm", "--dynamic", "--defined-only", library)))


@functools.cache
def _string_abi() -> str:
    """The stand-ins exchange std::string with MindSpore, and must lay it out alike."""
    symbols = imported_symbols(mindspore_folder() / "lib" / "libmindspore_core.so")
    return f"-D_GLIBCXX_USE_CXX11_ABI={int(any('St7__cxx11' in symbol for symbol in symbols))}"


def compile_c(lines: Iterable[str], output: Path) -> Path:
    run("gcc", "-c", "-fPIC", "-w", "-x", "c", "-", "-o", output, text_in="\n".join(lines))
    return output


def link(output: Path, *inputs: object) -> Path:
    """A shared library, from sources, objects and options."""
    run(
        "g++",
        "-std=c++17",
        "-shared",
        "-fPIC",
        "-g",
        _string_abi(),
        f"-Wl,-soname,{output.name}",
        *inputs,
        "-o",
        output,
    )
    return output


def link_alias(output: Path, real: Path, *options: str) -> None:
    """An empty library that loads `real`, so that one library with every function serves under many names."""
    run("gcc", "-shared", f"-Wl,-soname,{output.name}", "-Wl,--no-as-needed", real, *options, "-o", output)


def link_pass_logger(output: Path) -> None:
    library = mindspore_folder() / "lib" / "libmindspore_backend_common.so"
    methods = [name for name in exported_functions(library) if name.startswith("_ZNK9mindspore3opt11PassManager")]
    macros = {"PASS_LIBRARY": library.name}
    for macro, method in (("RUN_PASS", "RunPass"), ("PASS_NAME", "GetPassFullname")):
        found = [name for name in methods if method in name]
        if len(found) != 1:
            raise BuildError(f"{library} has no PassManager::{method}. Adapt passes.cc to this MindSpore.")
        macros[macro] = found[0]
    definitions = [f'-D{macro}="{value}"' for macro, value in macros.items()]
    link(output, NATIVE / "passes.cc", NATIVE / "common.cc", *definitions, "-ldl")
