from dataclasses import replace

import numpy as np
import pytest

from mindyolo.data.box_capacity import BoxCapacity
from mindyolo.structures.instances import Instances
from mindyolo.tasks.detect.targets import packed_labels, padded_labels
from tests.data.test_loader import parts


def test_a_batch_over_the_usual_capacity_gets_the_full_one_and_loses_no_box():
    labels = [Instances.from_rows(np.tile((2.0, 1, 1, 4, 4), (count, 1))) for count in (2, 0, 1)]
    assert [BoxCapacity(4, usual).for_batch(labels) for usual in (3, 2, None, 99)] == [3, 12, 12, 12]
    targets = packed_labels(labels, (8, 8), BoxCapacity(2, 3))
    assert targets["images"].tolist() == [0, 0, 2, 0] and targets["classes"].tolist() == [2, 2, 2, 0]
    assert targets["boxes"][2].tolist() == [4, 4, 4, 0]
    assert targets["by_image"].tolist() == [[0, 1], [3, 3], [2, 3]]


@pytest.mark.parametrize("steps", ["", "mosaic", "mosaic random_perspective", "mosaic random_perspective mixup"])
def test_the_usual_capacity_holds_real_batches_and_is_under_the_full_one(shapes, steps):
    transforms = [{"func_name": name} for name in steps.split()]
    maker, order = parts(shapes, per_batch_size=32, epochs=6, **{"data.train_transforms": transforms})
    maker = replace(maker, target_builders={"": padded_labels})
    counts = [(maker(plan).targets[""]["labels"][..., 0] >= 0).sum() for plan in order.plans_from(0)]
    assert max(counts) <= maker.capacity.usual_batch < 32 * maker.capacity.per_image
