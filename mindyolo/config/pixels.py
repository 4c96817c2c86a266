"""The keys under `data` that say how an image that is not plain 8-bit colour becomes the network's input."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, PositiveInt, field_validator

from mindyolo.config.base import Roles, Section
from mindyolo.config.roles import INFERENCE
from mindyolo.config.values import as_list

EACH_IMAGE = "image"


def _as_range(value: Any) -> Any:
    if value is None:
        return None
    if as_list(value) == [EACH_IMAGE]:
        return EACH_IMAGE
    try:
        low, high = map(float, as_list(value))
    except (TypeError, ValueError):
        raise ValueError(
            f"give the lowest and the highest value, such as 7000,7600, or the word {EACH_IMAGE}"
        ) from None
    if not low < high:
        raise ValueError("the first value must be lower than the second")
    return [low, high]


class PixelMapping(Section):
    """How a file's pixel values become three 8-bit channels. Weights and exports store it."""

    help_title = "16-bit, floating-point and multi-band images"
    default_roles: ClassVar[Roles] = (INFERENCE,)

    pixel_range: Annotated[list[float] | Literal["image"] | None, BeforeValidator(_as_range)] = None
    """For images of more than 8 bits: the values that become 0 and 255, such as 7000,7600. image takes each image's
    lowest and highest. If not set: 16-bit images keep their top 8 bits."""
    bands: Annotated[list[PositiveInt], BeforeValidator(as_list)] = []  # noqa: RUF012
    """The channels or pages to use as red, green and blue, counted from 1, such as 4,3,2. One number gives grey."""

    @field_validator("bands")
    @classmethod
    def _check_band_count(cls, bands: list[int]) -> list[int]:
        if len(bands) not in (0, 1, 3):
            raise ValueError("give three bands for red, green and blue, or one for grey")
        return bands

    def as_flags(self) -> str:
        """As they are typed. Empty for the defaults."""
        flags = []
        if self.pixel_range == EACH_IMAGE:
            flags.append(f"--data.pixel_range {EACH_IMAGE}")
        elif self.pixel_range:
            flags.append("--data.pixel_range " + ",".join(f"{value:.7g}" for value in self.pixel_range))
        if self.bands:
            flags.append("--data.bands " + ",".join(map(str, self.bands)))
        return " ".join(flags)


DEFAULT_MAPPING = PixelMapping()
