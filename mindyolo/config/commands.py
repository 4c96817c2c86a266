"""Which of the config's keys each command that uses trained weights takes, and the settings that are its own."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from mindyolo.config.base import Section
from mindyolo.config.dataset import DatasetConfig
from mindyolo.config.errors import explain, nearest_key
from mindyolo.config.sections import NetworkConfig
from mindyolo.config.settings import CloudSettings, DeviceSettings, RetiredSettings
from mindyolo.config.values import Text, any_case, as_list
from mindyolo.errors import InputError

_OF_A_MODEL = {
    *("config", "weight", "plugins", "img_size", "per_batch_size", "single_cls", "task", "exec_nms", "iou_thres"),
    *("seed", "data.names", "data.cache_dir", "data.test_transforms", "conf_free", "nms_time_limit"),
    *(DeviceSettings.model_fields.keys() - {"opencv_threads_num"}),
    *(f"network.{key}" for key in NetworkConfig.model_fields),
}
_OF_A_JOB = {"save_dir", "name", "log_level"}
LOAD_KEYS = {*_OF_A_MODEL, "conf_thres", "ms_amp_level"}
PREDICT_KEYS = LOAD_KEYS | _OF_A_JOB
EXPORT_KEYS = _OF_A_MODEL | _OF_A_JOB
EVAL_KEYS = {
    *PREDICT_KEYS,
    *("data", "batch_size", "rect", "limit_val_batches", "limit_test_batches", "hang_timeout", "plots"),
    *CloudSettings.model_fields,
    *RetiredSettings.model_fields,
    *(f"data.{key}" for key in DatasetConfig.model_fields),
}


class EvalOptions(Section):
    """Output"""

    split: str = "val"
    """train, val, test, or a named set such as val/night."""
    json_file: Text = Field("", alias="json")
    """Also write the scores to this file."""
    coco_json: Text = ""
    """Write the detections to this file as COCO results, under the dataset's own ids. The split needs no labels."""

    @field_validator("split")
    @classmethod
    def _known(cls, split: str) -> str:
        if split.partition("/")[0] not in ("train", "val", "test"):
            raise ValueError(f"'{split}' is not one of train, val, test, or a named set such as val/night")
        return split


class TileOptions(Section):
    """Large images"""

    tile: bool | int = False
    """Also look at overlapping tiles of the image: with this side in its own pixels, or if bare, with img_size."""
    tile_overlap: Annotated[float, Field(ge=0, le=0.8)] = 0.2
    """The share of a tile's side that its neighbour has too."""

    @model_validator(mode="after")
    def _consistent(self) -> "TileOptions":
        if self.tile is not True and self.tile and self.tile < 32:
            raise ValueError(f"tile {self.tile} is too small; give a side of 32 pixels or more")
        if "tile_overlap" in self.model_fields_set and not self.tile:
            raise ValueError("tile_overlap needs --tile")
        return self


class PredictOptions(Section):
    """Output"""

    save_result: bool = True
    """Write each image or video with its boxes drawn."""
    format: Annotated[list[Literal["json", "coco", "yolo"]], BeforeValidator(as_list)] = ["json"]  # noqa: RUF012
    """How detections are written; several may be listed."""


class ExportOptions(Section):
    """Output"""

    format: Annotated[Literal["onnx", "mindir"], any_case("onnx", "mindir")] = "mindir"
    """Also spelt --file_format."""


Options = TypeVar("Options", bound=Section)


def take_options(kind: type[Options], settings: dict[str, Any]) -> Options:
    """Remove a command's own settings from `settings`."""
    if "file_format" in settings and kind is ExportOptions:
        settings["format"] = settings.pop("file_format")
    keys = [field.alias or name for name, field in kind.model_fields.items()]
    own = {key: settings.pop(key) for key in keys if key in settings}
    own = {key: str(value) if hasattr(value, "__fspath__") else value for key, value in own.items()}
    try:
        return kind.model_validate(own)
    except ValidationError as error:
        raise explain(error, [("The command line", own)]) from None


def check_keys(settings: Mapping[str, Any], known: Collection[str], job: str) -> None:
    """Refuse a key that would be accepted by the config, and do nothing."""
    for key, value in settings.items():
        inner = [f"{key}.{each}" for each in value] if key in ("data", "network") and isinstance(value, dict) else [key]
        for name in inner:
            if ".".join(name.split(".")[:2]) not in (*known, "gpu_ids"):
                hint = nearest_key(name, list(known))
                hint = hint if any(f"'{each}'" in hint for each in known) else " Leave it out."
                raise InputError(f"'{name}' is not a setting of {job}.{hint}")
