"""The steps of `train_transforms` and `test_transforms`, and their stages."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from mindyolo.config.section import Section
from mindyolo.config.values import Share

Level = Annotated[int, Field(ge=0, le=255)]


class Step(Section):
    prob: Share = 1.0


class Mosaic(Step):
    func_name: Literal["mosaic"] = "mosaic"
    mosaic9_prob: Share = 0.0
    post_transform: "Steps" = Field(default_factory=list)

    @model_validator(mode="after")
    def _four_tiles_only(self) -> "Mosaic":
        if self.mosaic9_prob:
            raise ValueError("the nine-image mosaic is not built yet; set mosaic9_prob to 0")
        return self


class CopyPaste(Step):
    """`prob` is the share of objects that are pasted."""

    func_name: Literal["copy_paste"] = "copy_paste"
    sorted: bool = False


class Perspective(Step):
    func_name: Literal["random_perspective"] = "random_perspective"
    degrees: NonNegativeFloat = 0.0
    translate: Share = 0.1
    scale: Annotated[float, Field(ge=0, lt=1)] = 0.5
    shear: Annotated[float, Field(ge=0, lt=45)] = 0.0
    perspective: Annotated[float, Field(ge=0, le=0.001)] = 0.0
    border: tuple[int, int] = Field((0, 0), exclude=True)


class Mixup(Step):
    func_name: Literal["mixup"] = "mixup"
    alpha: PositiveFloat = 32.0
    beta: PositiveFloat = 32.0
    pre_transform: "Steps" = Field(default_factory=list)


class LightEffects(Step):
    func_name: Literal["albumentations"] = "albumentations"
    random_resized_crop: bool = Field(True, exclude=True)


class Hsv(Step):
    func_name: Literal["hsv_augment"] = "hsv_augment"
    hgain: Share = 0.5
    sgain: Share = 0.5
    vgain: Share = 0.5


class Flip(Step):
    func_name: Literal["fliplr", "flipud"]


class Letterbox(Step):
    func_name: Literal["letterbox"] = "letterbox"
    scaleup: bool = False
    color: Level | tuple[Level, Level, Level] = 114
    only_image: bool = Field(False, exclude=True)
    xywhn2xyxy_: bool = Field(True, exclude=True)


class ImageNorm(Step):
    func_name: Literal["image_norm"] = "image_norm"
    scale: PositiveFloat = 255.0


class ImageTranspose(Step):
    func_name: Literal["image_transpose"] = "image_transpose"
    bgr2rgb: bool = True
    hwc2chw: Literal[True] = True


class LabelNorm(Step):
    func_name: Literal["label_norm"] = "label_norm"
    xyxy2xywh_: bool = True


class LabelPad(Step):
    func_name: Literal["label_pad"] = "label_pad"
    padding_size: int = 160
    padding_value: float = -1


class ResampleSegments(Step):
    func_name: Literal["resample_segments"] = "resample_segments"
    n: int = 1000


JOBLESS_STEPS = (LabelNorm, LabelPad, ResampleSegments)
_WARP_KEYS = ("degrees", "translate", "scale", "shear", "perspective")
_NOT_BUILT = ("pastein", "segment_poly2mask")


def _upgrade(steps: Any) -> Any:
    """Rewrite the early-2023 forms: a mosaic that did its own warp, and mixup's `needed_mosaic`."""
    if not isinstance(steps, list):
        return [] if steps is None else steps
    upgraded = []
    mosaic: dict[str, Any] = {"func_name": "mosaic", "post_transform": [{"func_name": "random_perspective"}]}
    for written in steps:
        step = dict(written) if isinstance(written, dict) else written
        name = step.get("func_name") if isinstance(step, dict) else None
        if name in _NOT_BUILT:
            raise ValueError(f"the step '{name}' is not built yet; remove it")
        if name == "mosaic":
            if any(key in step for key in (*_WARP_KEYS, "copy_paste_prob")):
                paste = {"func_name": "copy_paste", "prob": step.pop("copy_paste_prob", 0.0)}
                warp = {"func_name": "random_perspective"} | {key: step.pop(key) for key in _WARP_KEYS if key in step}
                step["post_transform"] = [paste, warp] if paste["prob"] else [warp]
            mosaic = step | {"prob": 1.0}
        if name == "mixup" and step.pop("needed_mosaic", False):
            step.setdefault("pre_transform", [mosaic])
        upgraded.append(step)
    return upgraded


_Geometry = Mosaic | CopyPaste | Perspective | Mixup | Flip | Letterbox
_Format = ImageNorm | ImageTranspose | LabelNorm | LabelPad | ResampleSegments
AnyStep = Annotated[_Geometry | LightEffects | Hsv | _Format, Field(discriminator="func_name")]
Steps = Annotated[list[AnyStep], BeforeValidator(_upgrade)]
EvalSteps = list[Annotated[Letterbox | _Format, Field(discriminator="func_name")]]
Mosaic.model_rebuild()
Mixup.model_rebuild()


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Yield `steps` and the steps nested in them."""
    for step in steps:
        yield step
        if isinstance(step, Mosaic):
            yield from walk(step.post_transform)
        elif isinstance(step, Mixup):
            yield from walk(step.pre_transform)


class Stages(Section):
    """One list of steps for each stretch of the run. A plain list is a single stage."""

    stage_epochs: list[NonNegativeInt] = Field(min_length=1)
    trans_list: list[Steps]

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, value: Any) -> Any:
        return {"stage_epochs": [1], "trans_list": [value]} if isinstance(value, list) else value

    @model_validator(mode="after")
    def _one_length_each(self) -> "Stages":
        if len(self.stage_epochs) != len(self.trans_list):
            raise ValueError(f"{len(self.stage_epochs)} stage_epochs for {len(self.trans_list)} lists in trans_list")
        return self

    def lengths(self, epochs: int) -> list[int]:
        """Epochs of each stage. Lengths that do not sum to `epochs` give way to a first and a last stage."""
        if sum(self.stage_epochs) == epochs:
            return self.stage_epochs
        if len(self.stage_epochs) == 1:
            return [epochs]
        last = min(self.stage_epochs[-1], epochs - 1)
        return [epochs - last, *[0] * (len(self.stage_epochs) - 2), last]

    def stage_of(self, epoch: int, epochs: int) -> int:
        """The index of the stage that holds `epoch`, which counts from 0."""
        for stage, length in enumerate(self.lengths(epochs)):
            if epoch < length:
                return stage
            epoch -= length
        raise IndexError(epoch)
