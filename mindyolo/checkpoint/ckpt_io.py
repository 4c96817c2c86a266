"""The checkpoint format, MindSpore's .ckpt: a list of named tensors, with no index and no checksum.

`save_checkpoint` hides failed writes and `load_checkpoint` hides truncated files, so the bytes are handled here.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mindyolo.checkpoint.wrong_files import refuse_other_kinds, unreadable
from mindyolo.errors import InputError
from mindyolo.io.files import atomic_path
from mindyolo.runtime.compat.protobuf import new_checkpoint_message

_TYPES = {
    "Float16": "<f2",
    "Float32": "<f4",
    "Float64": "<f8",
    "Int8": "|i1",
    "Int16": "<i2",
    "Int32": "<i4",
    "Int64": "<i8",
    "UInt8": "|u1",
    "UInt16": "<u2",
    "UInt32": "<u4",
    "UInt64": "<u8",
    "Bool": "|b1",
    "Complex64": "<c8",
    "Complex128": "<c16",
}
_NAMES = {dtype: name for name, dtype in _TYPES.items()}
# The trailer that save_checkpoint(crc_check=True) adds.
_CRC_MARK = b"crc_num"
_CRC_LENGTH = 17


def checksum(text: str, tensors: Mapping[str, np.ndarray]) -> str:
    """SHA-256 over `text`, then each tensor's name, type, shape and bytes, in the order of the names."""
    digest = hashlib.sha256(text.encode())
    for name, values in sorted(tensors.items()):
        digest.update(f"{name}{values.dtype.str}{list(values.shape)}".encode())
        digest.update(values.tobytes())
    return digest.hexdigest()


def write_ckpt(path: Path, tensors: Mapping[str, np.ndarray]) -> None:
    with atomic_path(path) as partial, partial.open("wb") as file:
        for name, values in tensors.items():
            message = new_checkpoint_message()
            entry = message.value.add(tag=name)
            entry.tensor.dims.extend(values.shape)
            entry.tensor.tensor_type = _NAMES[values.dtype.str]
            entry.tensor.tensor_content = values.tobytes()
            file.write(message.SerializeToString())


def _values(tensor_type: str, content: bytes) -> np.ndarray:
    if tensor_type == "BFloat16":  # which NumPy lacks; it is the upper half of a float32
        return (np.frombuffer(content, "<u2").astype("<u4") << 16).view("<f4")
    if tensor_type == "Int4":  # MindSpore saves each value in a byte of its own
        return np.frombuffer(content, np.int8)
    return np.frombuffer(content, _TYPES[tensor_type])


def _parse(content: bytes, path: Path) -> dict[str, np.ndarray]:
    message = new_checkpoint_message()
    message.ParseFromString(content)
    message.DiscardUnknownFields()
    if message.ByteSize() != len(content):  # protobuf skips what a damaged field number or length hides
        raise ValueError("the file has unknown fields")
    tensors = {}
    for entry in message.value:
        name = str(entry.tag)
        tensor_type = entry.tensor.tensor_type
        if tensor_type == "str":
            continue
        if tensor_type.startswith(("Float8E", "HiFloat8")):
            raise InputError(f"{path} holds {name} as {tensor_type}, which is not read. Save it as Float16 or Float32.")
        values = _values(tensor_type, entry.tensor.tensor_content)
        is_scalar = list(entry.tensor.dims) == [0] and values.size == 1
        shape = () if is_scalar else tuple(entry.tensor.dims)
        tensors[name] = values.reshape(shape)
    return tensors


def read_ckpt(path: Path) -> dict[str, np.ndarray]:
    refuse_other_kinds(path)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None
    if content[-_CRC_LENGTH:].startswith(_CRC_MARK):
        content = content[:-_CRC_LENGTH]
    try:
        tensors = _parse(content, path)
    except (InputError, MemoryError):
        raise
    except Exception:  # protobuf's DecodeError, an unknown type, or a shape that disagrees with the bytes
        tensors = {}
    if not tensors:
        raise InputError(f"{path} is cut short, damaged, or not a MindSpore .ckpt file. Copy it again, or use another.")
    return tensors
