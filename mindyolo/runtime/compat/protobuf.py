"""The protobuf messages of MindSpore's two file formats."""

from typing import Any

from mindyolo.runtime.ms import ms


def new_checkpoint_message() -> Any:
    """An empty .ckpt file's content."""
    return ms.train.checkpoint_pb2.Checkpoint()


def parse_mindir(content: bytes) -> Any:
    return ms.train.mind_ir_pb2.ModelProto.FromString(content)
