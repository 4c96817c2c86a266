"""The keys under `data` that say where a dataset is and what its classes are."""

from typing import Any

from pydantic import PositiveInt, ValidationInfo, field_validator

from mindyolo.config.base import Section

Sources = str | list[str]


class DatasetConfig(Section):
    path: str = ""
    """A dataset folder or archive, a YOLO data.yaml or a COCO JSON file; the same as --data."""
    dataset_name: str = ""
    """A name for logs."""
    train_set: Sources = ""
    """Training images: a list file, a folder or a COCO JSON file, or a list of them."""
    val_set: Sources | dict[str, Sources] = ""
    """Validation images, as train_set. A mapping gives several named sets; the first picks the best weights."""
    test_set: Sources | dict[str, Sources] = ""
    """Test images, as val_set."""
    dataset_dir: str = ""
    """The folder that the *_set, *_img_dir and *_anno_path keys are relative to."""
    train_img_dir: str = ""
    """The folder of the images that train_anno_path describes."""
    train_anno_path: str = ""
    """COCO JSON file of the training split."""
    val_img_dir: str = ""
    """The folder of the images that val_anno_path describes."""
    val_anno_path: str = ""
    """COCO JSON file of the validation split."""
    test_img_dir: str = ""
    """The folder of the images that test_anno_path describes."""
    test_anno_path: str = ""
    """COCO JSON file of the test split."""
    nc: PositiveInt | None = None
    """The number of classes; found from the dataset when absent."""
    names: list[str] | None = None
    """Class names, in the order of the network's outputs; found from the dataset when absent."""
    cache_dir: str = ""
    """Where dataset indexes and unpacked archives are kept; $MINDYOLO_CACHE_DIR or ~/.cache/mindyolo when absent."""

    @field_validator("*", mode="before")
    @classmethod
    def _left_empty(cls, value: Any, info: ValidationInfo) -> Any:
        """`test_set:` with nothing after it names no split."""
        return "" if value is None and cls.model_fields[str(info.field_name)].default == "" else value

    @field_validator("names", mode="before")
    @classmethod
    def _names_by_number(cls, names: Any) -> Any:
        """Accept `{0: cat, 1: dog}`, as pasted from a data.yaml."""
        if not isinstance(names, dict):
            return names
        by_number = {str(number): name for number, name in names.items()}
        if set(by_number) != {str(number) for number in range(len(names))}:
            raise ValueError("the class numbers must run from 0 with no gaps")
        return [by_number[str(number)] for number in range(len(names))]
