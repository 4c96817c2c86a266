"""The checkpoint format, MindSpore's .ckpt: a list of named tensors, with no index and no checksum.

`save_checkpoint` hides failed writes and `load_checkpoint` hides truncated files, so the bytes are handled here.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mindyolo.errors import InputError
from mindyolo.io.files import atomic_path
from mindyolo.runtime.compat.protobuf import new_checkpoint_message

_TYPES = {"Float32": "<f4", "Float16": "<f2", "Float64": "<f8", "Int32": "<i4", "Int64": "<i8", "UInt8": "|u1"}
_NAMES = {dtype: name for name, dtype in _TYPES.items()}
# The trailer that save_checkpoint(crc_check=True) adds.
_CRC_MARK = b"crc_num"
_CRC_LENGTH = 17
_ZIP_AND_PICKLE_MARKS = (b"PK\x03\x04", b"\x80\x02")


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


def _parse(content: bytes) -> dict[str, np.ndarray]:
    message = new_checkpoint_message()
    message.ParseFromString(content)
    message.DiscardUnknownFields()
    if message.ByteSize() != len(content):  # protobuf skips what a damaged field number or length hides
        raise ValueError("the file has unknown fields")
    tensors = {}
    for entry in message.value:
        if entry.tensor.tensor_type == "str":
            continue
        values = np.frombuffer(entry.tensor.tensor_content, _TYPES[entry.tensor.tensor_type])
        is_scalar = list(entry.tensor.dims) == [0]
        shape = () if is_scalar else tuple(entry.tensor.dims)
        tensors[str(entry.tag)] = values.reshape(shape)
    return tensors


def read_ckpt(path: Path) -> dict[str, np.ndarray]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"The weight file {path} cannot be read: {error.strerror}. Check the path.") from None
    if content.startswith(_ZIP_AND_PICKLE_MARKS):
        raise InputError(f"{path} is a PyTorch or zip file. Give a MindSpore .ckpt file.")
    if content[-_CRC_LENGTH:].startswith(_CRC_MARK):
        content = content[:-_CRC_LENGTH]
    try:
        tensors = _parse(content)
    except Exception:  # protobuf's DecodeError, an unknown type, or a shape that disagrees with the bytes
        tensors = {}
    if not tensors:
        raise InputError(f"{path} is cut short, damaged, or not a MindSpore .ckpt file. Copy it again, or use another.")
    return tensors
