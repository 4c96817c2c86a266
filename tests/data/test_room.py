from dataclasses import replace

import numpy as np
import pytest

from mindyolo.data.box_capacity import BoxCapacity
from mindyolo.tasks.detect.targets import packed_labels, padded_labels
from tests.data.test_loader import parts


def test_a_batch_over_the_usual_room_gets_the_full_one_and_loses_no_box():
    labels = [np.array([(2, 1, 1, 4, 4)] * count, float).reshape(-1, 5) for count in (2, 0, 1)]
    assert [BoxCapacity(4, usual).for_batch(labels) for usual in (3, 2, None, 99)] == [3, 12, 12, 12]
    numbers, boxes, by_image = packed_labels(labels, (8, 8), BoxCapacity(2, 3))
    assert numbers.tolist() == [[0, 0, 2, 0], [2, 2, 2, 0]] and boxes[2].tolist() == [4, 4, 4, 0]
    assert by_image.tolist() == [[0, 1], [3, 3], [2, 3]]


@pytest.mark.parametrize("steps", ["", "mosaic", "mosaic random_perspective", "mosaic random_perspective mixup"])
def test_the_usual_room_holds_real_batches_and_is_under_the_full_one(shapes, steps):
    transforms = [{"func_name": name} for name in steps.split()]
    maker, order = parts(shapes, per_batch_size=32, epochs=6, **{"data.train_transforms": transforms})
    maker = replace(maker, target_builder=padded_labels)
    counts = [(maker(plan).targets[0][..., 0] >= 0).sum() for plan in order.plans_from(0, 0, 0, 1)]
    assert max(counts) <= maker.room.usual_batch < 32 * maker.room.image
