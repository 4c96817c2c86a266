import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mindyolo.config.dataset import DatasetConfig
from mindyolo.config.transforms import (
    CopyPaste,
    Flip,
    Hsv,
    Letterbox,
    LightEffects,
    Mixup,
    Mosaic,
    PasteIn,
    Perspective,
)
from mindyolo.data.datasets import open_dataset
from mindyolo.data.image_cache import DecodedImages
from mindyolo.data.transforms import color, copy_paste, geometry
from mindyolo.data.transforms.mosaic import Canvas, Tile, mosaic9
from mindyolo.data.transforms.pipeline import Augmenter
from mindyolo.data.transforms.plugin import Transforms
from mindyolo.data.transforms.sample import Sample
from mindyolo.structures.instances import Instances
from mindyolo.structures.polygons import Polygons
from mindyolo.tasks.base import get_task

seeded = settings(derandomize=True, max_examples=40, deadline=None)
SIZES = [(200, 120), (90, 160), (128, 128)]  # width, height


@pytest.fixture(scope="module", params=["boxes", "polygons"])
def split(request, tmp_path_factory):
    """Three black images. Image k holds one object of class k, which is bright in colour channel k alone."""
    root = tmp_path_factory.mktemp(request.param)
    for k, size in enumerate(SIZES):
        image = np.zeros((size[1], size[0], 3), np.uint8)
        if request.param == "boxes":
            image[30:80, 6:40, k] = 255
            numbers = np.array([23, 55, 34, 50]) / (*size, *size)
        else:
            ring = np.array([(6, 42), (18, 30), (40, 30), (40, 68), (28, 80), (6, 80)])
            mask = cv2.fillPoly(np.zeros((size[1] * 8, size[0] * 8), np.uint8), [ring * 8], 255)
            image[..., k] = cv2.resize(mask, size, interpolation=cv2.INTER_AREA)
            numbers = (ring / size).ravel()
        cv2.imwrite(str(root / f"{k}.png"), image)
        (root / f"{k}.txt").write_text(f"{k} {' '.join(map(str, numbers))}\n")
    config = DatasetConfig(train_set=str(root), val_set=str(root), names=["b", "g", "r"])
    return open_dataset(config, splits=["train"]).splits["train"]


class Drawing(Augmenter):
    def __init__(self, split, shape, rng):
        super().__init__(
            DecodedImages(split, max(shape)),
            get_task("detect").read_labels,
            shape,
            rng,
            [(k, 0) for k in range(3)],
            Transforms(),
        )

    def sample(self, pick, steps):
        return super().sample((pick, 0) if isinstance(pick, int) else pick, steps)


def outlines_of(ring, counts):
    return Polygons.from_rings(np.array(ring, np.float32), np.array([len(ring)]), np.array(counts))


def lit(image, k):
    return image[..., k].astype(int) - image[..., (k + 1) % 3] > 100


def extent(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def assert_follows(sample, slack, tight=True):
    """Each box holds its object's pixels closely, and no sizeable object lacks a box."""
    boxed = np.zeros(sample.image.shape, bool)
    for box, k in zip(sample.instances.boxes, sample.instances.classes, strict=True):
        x1, y1, x2, y2 = np.maximum(np.round(box + np.array([-1, -1, 1, 1]) * slack), 0).astype(int)
        inside = np.zeros(sample.image.shape[:2], bool)
        inside[y1:y2, x1:x2] = boxed[y1:y2, x1:x2, k] = True
        if tight:
            np.testing.assert_allclose(extent(lit(sample.image, k) & inside), box, atol=slack + 0.5)
    for k in range(3):
        _, _, parts, _ = cv2.connectedComponentsWithStats((lit(sample.image, k) & ~boxed[..., k]).astype(np.uint8))
        assert all(min(width, height) < 16 and area < 450 for _, _, width, height, area in parts[1:])


PIPELINES = {
    "none": [],
    "letterbox": [Letterbox(scaleup=True, color=(9, 9, 9))],
    "flips": [Flip(func_name="fliplr", prob=0.5), Flip(func_name="flipud", prob=0.5)],
    "warp": [Perspective(translate=0.3, scale=0.5)],
    "mosaic alone": [Mosaic()],
    "nine": [Mosaic(mosaic9_prob=1), Perspective(scale=0.2)],
    "recipe": [Mosaic(), CopyPaste(prob=0.5), Perspective(), Flip(func_name="fliplr", prob=0.5)],
    "nested": [Mosaic(prob=0.5, post_transform=[Perspective(scale=0.2)]), Letterbox()],
}


@pytest.mark.parametrize("name", PIPELINES)
@seeded
@given(seed=st.integers(0, 10**6), index=st.integers(0, 2), shape=st.sampled_from([(128, 128), (96, 160)]))
def test_a_box_follows_its_pixels(split, name, seed, index, shape):
    sample = Drawing(split, shape, np.random.default_rng(seed)).sample(index, PIPELINES[name])
    assert sample.image.shape == (*shape, 3) and sample.image.dtype == np.uint8
    assert (sample.instances.boxes >= 0).all() and (sample.instances.boxes[:, 2:] <= shape[::-1]).all()
    assert len(sample.instances.boxes) or "warp" in name or name in ("recipe", "nine", "nested", "mosaic alone")
    # A mosaic cuts an outlined object's box, not its outline, so that box may be a corner wider.
    assert_follows(
        sample, slack=1.5, tight=not (split.has_polygons and any(isinstance(s, Mosaic) for s in PIPELINES[name]))
    )


@seeded
@given(seed=st.integers(0, 10**6), index=st.integers(0, 2))
def test_a_box_follows_its_pixels_through_rotation_shear_and_perspective(split, seed, index):
    step = Perspective(degrees=40, shear=10, perspective=0.001, scale=0.2, translate=0.2 * split.has_polygons)
    source = Drawing(split, (128, 128), np.random.default_rng(0)).sample(index, [])
    shape = (128, 128) if split.has_polygons else (320, 320)  # a plain box that is cut can only be an upper bound
    assert_follows(geometry.perspective(Canvas.of(source), step, shape, np.random.default_rng(seed)), slack=2)


@seeded
@given(seed=st.integers(0, 10**6))
def test_colour_steps_and_mixup_move_no_box(split, seed):
    def draw(steps, index=0):
        return Drawing(split, (128, 128), np.random.default_rng(seed)).sample(index, steps)

    np.testing.assert_array_equal(draw([Hsv(), LightEffects()]).instances.boxes, draw([]).instances.boxes)
    mixed = draw([Mixup()])
    own, other = draw([]), draw([], int(mixed.instances.classes[1]))
    np.testing.assert_array_equal(mixed.instances.boxes, np.concatenate([own.instances.boxes, other.instances.boxes]))
    assert np.abs(mixed.image - (own.image / 2 + other.image / 2)).max() < 0.25 * 255


def test_copy_paste_mirrors_outlined_objects_and_leaves_its_input_alone(split):
    source = Drawing(split, (128, 128), np.random.default_rng(0)).sample(2, [])
    before = source.image.copy()
    pasted = copy_paste.copy_paste(source, CopyPaste(prob=1), np.random.default_rng(0))
    expected = [(6, 30, 40, 80), (88, 30, 122, 80)][: 1 + split.has_polygons]
    np.testing.assert_allclose(pasted.instances.boxes, expected, atol=1e-3)
    assert_follows(pasted, slack=1)
    np.testing.assert_array_equal(source.image, before)


def test_the_nine_images_of_a_mosaic_touch_and_do_not_overlap():
    class Middle:
        def uniform(self, low, high):
            return (low + high) / 2

    def tile(number, width, height):
        box = np.array([(0, 0, width, height)], np.float32)
        image = np.full((height, width, 3), number, np.uint8)
        return Tile(Sample(image, Instances(box, np.array([number]))), width, height)

    whole = mosaic9([tile(n, 20 + n, 30 - n) for n in range(9)], (64, 64), Middle()).render()
    assert whole.instances.boxes[:4].tolist() == [[32, 32, 52, 62], [11, 32, 32, 61], [52, 32, 74, 60], [32, 5, 55, 32]]
    assert [(whole.image[..., 0] == n).sum() for n in range(9)] == [(20 + n) * (30 - n) for n in range(9)]


@seeded
@given(seed=st.integers(0, 10**6))
def test_a_pasted_object_has_its_box_and_hides_little_of_another(split, seed):
    draw = Drawing(split, (128, 128), np.random.default_rng(seed))
    source = draw.sample(2, [])
    pasted = copy_paste.paste_in(source, draw.sample(0, []), draw.rng)
    assert (
        pasted.instances.classes.tolist() in ([2], [2, 0])
        and lit(pasted.image, 2).sum() > 0.6 * lit(source.image, 2).sum()
    )
    assert lit(pasted.image, 0).any() == (len(pasted.instances.boxes) == 2)
    if len(pasted.instances.boxes) == 2:
        np.testing.assert_allclose(extent(lit(pasted.image, 0)), pasted.instances.boxes[1], atol=1.5)


def test_pastein_needs_polygons(split):
    sample = Drawing(split, (128, 128), np.random.default_rng(0)).sample(2, [PasteIn(num_sample=150)])
    assert (len(sample.instances.boxes) > 2) if split.has_polygons else len(sample.instances.boxes) == 1


def test_copy_paste_does_not_cover_other_objects():
    ring = np.array([(20, 0), (45, 0), (45, 30), (20, 30)], np.float32)
    box = np.array([(20, 0, 45, 30)], np.float32)
    sample = Sample(np.zeros((64, 64, 3), np.uint8), Instances(box, np.zeros(1, np.int32), outlines_of(ring, [1])))
    assert len(copy_paste.copy_paste(sample, CopyPaste(prob=1), np.random.default_rng(0)).instances.boxes) == 1


@pytest.mark.parametrize(
    ("ring", "expected"),
    [
        ([(-10, 0), (10, 0), (-10, 20)], (0, 0, 10, 10)),
        ([(-50, -50), (90, -50), (90, 90), (-50, 90)], (0, 0, 40, 30)),
        ([(-5, -5), (7, -5), (7, 90), (-5, 90)], (0, 0, 7, 30)),
        ([(-20, 5), (5, -20), (-20, -20)], (np.inf, np.inf, -np.inf, -np.inf)),
    ],
)
def test_the_visible_part_of_an_outline(ring, expected):
    outlines = outlines_of(ring, [0, 1])
    np.testing.assert_allclose(outlines.visible_boxes(2, 40, 30)[1], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ((2 / 3, 0, 0), [(0, 200, 0), (100, 40, 40), (90, 90, 90)]),  # red to green, green to blue
        ((0, 0.5, 0), [(0, 0, 255), (30, 120, 30), (90, 90, 90)]),
        ((0, 0, 0.5), [(0, 0, 255), (60, 150, 60), (135, 135, 135)]),
    ],
)
def test_hsv_by_hand(gains, expected):
    class Highest:
        def uniform(self, low, high, count):
            return np.ones(count)

    image = np.array([[(0, 0, 200), (40, 100, 40), (90, 90, 90)]], np.uint8)
    step = Hsv(**dict(zip(("hgain", "sgain", "vgain"), gains, strict=True)))
    np.testing.assert_array_equal(color.hsv(image, step, Highest())[0], expected)


@seeded
@given(seed=st.integers(0, 10**6))
def test_the_visible_boxes_of_several_outlines_hold_their_painted_pixels(seed):
    rng = np.random.default_rng(seed)
    lengths, counts, fine = np.array([5, 2, 4, 7]), np.array([2, 0, 2]), 20
    angles = [np.linspace(0, 2 * np.pi, n, endpoint=False) + rng.uniform(0, 6) for n in lengths]
    rings = [np.c_[np.cos(a), np.sin(a)] * rng.uniform(8, 40) + rng.uniform(-5, 35, 2) for a in angles]
    found = Polygons.from_rings(np.concatenate(rings).astype(np.float32), lengths, counts).visible_boxes(3, 40, 30)
    for box, own in zip(found, ([rings[0]], [], rings[2:]), strict=True):
        mask = np.zeros((30 * fine, 40 * fine), np.uint8)
        for ring in own:
            cv2.fillPoly(mask, [np.round(ring * fine).astype(np.int32)], 1)
        np.testing.assert_allclose(box, extent(mask) / fine if mask.any() else [np.inf] * 2 + [-np.inf] * 2, atol=0.7)


def test_each_light_effect_acts_one_time_in_a_hundred(monkeypatch):
    rng = np.random.default_rng(0)
    image, calls = rng.integers(0, 99, (32, 32, 3), np.uint8), []
    for name in ("blur", "median_blur", "grey", "local_contrast"):
        changed = getattr(color, name)(image, rng)
        assert changed.shape == image.shape and (changed != image).mean() > 0.5
        monkeypatch.setattr(color, name, lambda image, rng, name=name: calls.append(name))
    for _ in range(10_000):
        color.light_effects(image, rng)
    assert len(set(calls)) == 4 and all(70 < calls.count(name) < 130 for name in set(calls))
