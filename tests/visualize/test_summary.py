import pytest

from mindyolo.visualize.dataset_summary import summarise
from tests.data.datasets.making import coco_content, image, inspected, lay_out
from tests.data.datasets.writers import kitti_row


def test_figures_of_a_dataset_worked_out_by_hand(tmp_path):
    boxes = [("cat", (0, 0, 20, 20)), ("cat", (0, 0, 50, 50)), ("dog", (0, 0, 200, 100)), ("dog", (0, 0, 2, 100))]
    content = coco_content({"a.jpg": [*boxes, ("dog", (1, 1, 9, 9)), boxes[0]], "b.jpg": []}, size=(200, 100))
    content["annotations"][4]["iscrowd"] = 1
    for name in ("a.jpg", "b.jpg"):
        image(tmp_path / name, (200, 100))
    # At 100 px the boxes are 10x10, 25x25, 100x50 and 1x50. The first fits one anchor, and the second both.
    summary = summarise(inspected(lay_out(tmp_path, files={"val.json": content})), 100, [[10, 10], [45, 15]], 3)
    figures = summary["splits"]["val"]
    sizes = figures.pop("box_sizes")
    assert figures == {
        "images": 2,
        "boxes": 5,
        "classes": {"cat": 2, "dog": 3},
        "background_images": 1,
        "most_boxes": 5,
        "crowd": 1,
        "difficult": 0,
        "dropped_boxes": 1,
        "read_from": [str(tmp_path / "val.json")],
    }
    assert [sizes[key] for key in ("small", "medium", "large", "too_thin")] == [2, 1, 1, 1]
    assert sizes["input_side_5_50_95"][1] == pytest.approx(17.5)
    assert summary["anchor_fit"] == {"split": "val", "anchor_t": 3, "matched_share": 0.5, "anchors_per_box": 0.75}
    assert summary["counts"] == {"duplicate_box": 1}


def test_an_ignore_region_counts_once_and_in_no_class(tmp_path):
    rows = "".join(kitti_row(name, (1, 2, 8, 9)) for name in ("Car", "Van", "DontCare"))
    dataset = inspected(lay_out(tmp_path, "val/a.png", files={"val/a.txt": rows}))
    figures = summarise(dataset, 640, [], 4)["splits"]["val"]
    assert [figures[key] for key in ("boxes", "most_boxes", "crowd", "ignore_regions")] == [2, 2, 0, 1]
    assert figures["classes"] == {"Car": 1, "Van": 1}
    assert (figures["box_sizes"]["small"], figures["box_sizes"]["input_small_medium_large"]) == (2, [0, 0, 2])
