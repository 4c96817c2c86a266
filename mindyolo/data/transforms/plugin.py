"""Runs a user's registered transform, and checks what it gives back."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle
import numpy as np

from mindyolo.config import registry
from mindyolo.config.transforms import Registered
from mindyolo.data.transforms.sample import Sample
from mindyolo.errors import RunError
from mindyolo.structures import boxes
from mindyolo.structures.polygons import NO_POLYGONS


class Transforms(dict[str, Callable[..., Any]]):
    """Registered functions by name. They reach the workers as code, since a script or notebook cannot be imported."""

    @classmethod
    def named_in(cls, steps: Iterable[object]) -> "Transforms":
        return cls({s.func_name: registry.TRANSFORMS[s.func_name] for s in steps if isinstance(s, Registered)})

    def __reduce__(self) -> tuple[Any, ...]:
        for function in self.values():
            if function.__module__ in sys.modules:
                cloudpickle.register_pickle_by_value(sys.modules[function.__module__])
        return _received, (cloudpickle.dumps(dict(self)),)


def _received(code: bytes) -> Transforms:
    return Transforms(cloudpickle.loads(code))


def run_registered(
    sample: Sample, step: Registered, transforms: Transforms, class_count: int, rng: np.random.Generator
) -> Sample:
    given = sample.image.copy(), sample.boxes.copy(), sample.classes.copy()
    result = transforms[step.func_name](*given, rng, **(step.model_extra or {}))
    if not isinstance(result, tuple) or len(result) != 3:
        raise RunError(f"The transform {step.func_name} must return (image, boxes, classes).")
    image = np.ascontiguousarray(result[0])
    corners = np.asarray(result[1], np.float32)
    classes = np.asarray(result[2])
    if image.dtype != np.uint8 or image.shape[2:] != (3,) or corners.size != 4 * classes.size:
        raise RunError(
            f"The transform {step.func_name} gave a {image.dtype} image of {image.shape}, boxes of {corners.shape} and "
            f"classes of {classes.shape}. It must give uint8 (height, width, 3), (n, 4) and (n,)."
        )
    if not np.isin(classes, np.arange(class_count)).all() or not np.isfinite(corners).all():
        raise RunError(f"The transform {step.func_name} gave a box that is not finite, or a class that is not one.")
    corners = boxes.clip(corners.reshape(-1, 4), image.shape[1], image.shape[0])
    outlines = sample.outlines if np.array_equal(corners, sample.boxes) else NO_POLYGONS
    return Sample(image, corners, classes.reshape(-1).astype(np.int32), outlines).select(boxes.area(corners) > 0)
