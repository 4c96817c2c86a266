import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mindyolo.structures.instances import Instances, homography, scale_and_shift, scale_and_shift_each
from mindyolo.structures.polygons import Polygons


def numbered(numbers):
    """Every field of object n is made from n. The odd ones have a triangle."""
    numbers = np.array(numbers, np.int64)
    rings = numbers % 2
    points = np.repeat(numbers[rings == 1], 3)[:, None] + np.zeros(2, np.float32)
    return Instances(
        boxes=numbers[:, None] + np.float32([0, 0, 1, 1]),
        classes=numbers,
        polygons=Polygons.from_rings(points, np.full(rings.sum(), 3), rings),
        keypoints=numbers[:, None, None] + np.zeros((2, 3), np.float32),
        scores=numbers / 10,
        extra={"tag": -numbers},
    )


def assert_numbered(instances, numbers):
    assert instances.classes.tolist() == instances.boxes[:, 0].tolist() == numbers
    assert instances.keypoints[:, 1, 0].tolist() == (-instances.extra["tag"]).tolist() == numbers
    assert instances.scores.tolist() == [number / 10 for number in numbers]
    polygons = instances.polygons
    assert instances.classes[polygons.owners].tolist() == polygons.points[:, 0].tolist()
    assert polygons.outlined(len(numbers)).tolist() == [number % 2 == 1 for number in numbers]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.lists(st.integers(0, 9), max_size=5), min_size=1, max_size=3), st.randoms(use_true_random=False))
def test_every_field_follows_its_object_through_joining_and_picking(parts, random):
    numbers = [number for part in parts for number in part]
    joined = Instances.cat([numbered(part) for part in parts])
    assert_numbered(joined, numbers)
    picked = random.sample(range(len(numbers)), len(numbers) // 2)
    assert_numbered(joined[np.array(picked, int)], [numbers[place] for place in picked])
    assert_numbered(joined[joined.classes > 4], [number for number in numbers if number > 4])
    assert_numbered(joined[1:], numbers[1:])


def flag():
    """A box with a triangle in it, one visible keypoint and one that is hidden."""
    triangle = Polygons.from_rings(np.float32([(2, 1), (6, 1), (2, 3)]), np.array([3]), np.array([1]))
    return Instances(np.float32([(2, 1, 6, 3)]), np.array([0]), triangle, np.float32([[(6, 1, 2), (2, 3, 1)]]))


def test_a_quarter_turn_by_hand():
    turned = flag().warp(homography(np.array([(0, -1, 10), (1, 0, 0), (0, 0, 1)])))  # (x, y) goes to (10 - y, x)
    assert turned.boxes.tolist() == [[7, 2, 9, 6]]
    assert turned.polygons.points.tolist() == [[9, 2], [9, 6], [7, 2]]
    assert turned.keypoints.tolist() == [[[9, 6, 2], [7, 2, 1]]]


def test_a_mirrored_box_keeps_its_corners_in_order():
    assert flag().warp(scale_and_shift((-2, 1), (20, 5))).boxes.tolist() == [[8, 6, 16, 8]]


def test_a_window_cuts_the_box_and_unlabels_the_keypoints_outside_it():
    cut = flag().clip((0, 0, 4, 9))
    assert cut.boxes.tolist() == [[2, 1, 4, 3]] and cut.keypoints.tolist() == [[[0, 0, 0], [2, 3, 1]]]


def test_each_object_can_have_its_own_move_and_window():
    two = Instances.cat([flag(), flag()])
    moved = two.warp(scale_and_shift_each(np.float32([(1, 1), (2, 2)]), np.float32([(0, 0), (10, 0)])))
    assert moved.polygons.points.tolist() == [[2, 1], [6, 1], [2, 3], [14, 2], [22, 2], [14, 6]]
    cut = moved.clip([(0, 0, 4, 9), (15, 0, 30, 9)])
    assert cut.boxes.tolist() == [[2, 1, 4, 3], [15, 2, 22, 6]]
    assert cut.keypoints.tolist() == [[[0, 0, 0], [2, 3, 1]], [[22, 2, 2], [0, 0, 0]]]
