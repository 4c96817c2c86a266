"""Builds the stand-in for a CUDA 11.6 installation with cuDNN 8 and NCCL."""

import re
from collections.abc import Iterator
from pathlib import Path

from tools.device_sim import toolchain

_SOURCES = ("cuda_runtime.cc", "cuda_cudnn.cc")
_PLUGIN = "lib/plugin/libmindspore_gpu.so.11.6"
_COLLECTIVES = "lib/plugin/gpu11.6/libnvidia_collective.so"
# The wheel brings these two itself, and they need a real driver. Ours are preloaded in their place.
_OWN_KERNELS = "libcuda_ops.so.11"
_NCCL = "libnccl.so.2"
_OF_NVIDIA = re.compile(r"(__cuda|cu[A-Zdbfrs]|nvrtc|nccl)\w+")
_NVCC = "#!/bin/sh\necho 'Cuda compilation tools, release 11.6, V11.6.124'\n"


def _body(name: str) -> str:
    if "Create" in name:
        return "create_handle(first)"
    computes = re.search("Forward|Backward|Gemm|OpTensor$|ReduceTensor$", name) and not re.search("Get|Find|Set", name)
    return f'launch_library_kernel("{name}")' if computes else "0"


def _generated_code(names: set[str]) -> Iterator[str]:
    yield "int create_handle(void **), launch_library_kernel(const char *);"
    for name in sorted(names):  # weak, so that one in native/ takes its place
        yield f"__attribute__((weak)) int {name}(void **first) {{ return {_body(name)}; }}"


def _kernel_label(signature: str) -> str:
    """`cudaError Cast<float, __half>(int, float const*, ...)` becomes `Cast <float,__half>`."""
    name = re.sub(r"^(cudaError|void) |\((?!Elwise|Binary|Reduce).*", "", signature)
    return name.replace(" ", "").replace("<", " <", 1)


def _own_kernels_code(mindspore: Path) -> Iterator[str]:
    """A function that logs its name, for each launcher of MindSpore's own CUDA kernels."""
    offered = toolchain.exported_functions(mindspore / "lib/plugin/gpu" / _OWN_KERNELS)
    symbols = sorted(toolchain.imported_symbols(mindspore / _PLUGIN) & offered)
    signatures = toolchain.run("c++filt", text_in="\n".join(symbols)).splitlines()
    yield "int launch_own_kernel(const char *);"
    for symbol, signature in zip(symbols, signatures, strict=True):
        yield f'int {symbol}(void) {{ return launch_own_kernel("{_kernel_label(signature)}"); }}'


def build(home: Path) -> None:
    mindspore = toolchain.mindspore_folder()
    libraries = home / "lib64"
    libraries.mkdir(parents=True)
    imported = toolchain.imported_symbols(mindspore / _PLUGIN, mindspore / _COLLECTIVES)
    needed = [symbol.partition("@") for symbol in imported if _OF_NVIDIA.match(symbol)]
    generated = toolchain.compile_c(_generated_code({name for name, _, _ in needed}), home / "generated.o")
    sources = [toolchain.NATIVE / name for name in _SOURCES]
    # Its functions have no symbol version, and so satisfy a reference to any.
    real = toolchain.link(libraries / "libcuda.so.1", *sources, *toolchain.COMMON_SOURCES, generated)
    for version in {version for _, _, version in needed if version}:  # NVIDIA names each after its library
        script = home / f"{version}.map"
        script.write_text(f"{version} {{}};")
        toolchain.link_alias(libraries / version, real, f"-Wl,--version-script,{script}")
    (libraries / "libcudart.so.11.6.55").symlink_to("libcudart.so.11.0")  # MindSpore reads the version from this name
    toolchain.link_alias(libraries / _NCCL, real)
    toolchain.link(libraries / _OWN_KERNELS, toolchain.compile_c(_own_kernels_code(mindspore), home / "own.o"), real)
    nvcc = home / "bin/nvcc"  # MindSpore chooses its plugin by what this prints
    nvcc.parent.mkdir()
    nvcc.write_text(_NVCC)
    nvcc.chmod(0o755)


def environment(home: Path) -> dict[str, list[Path]]:
    return {
        "CUDA_HOME": [home],
        "LD_LIBRARY_PATH": [home / "lib64"],
        "LD_PRELOAD": [home / "lib64" / name for name in ("libcuda.so.1", _OWN_KERNELS, _NCCL)],
    }
