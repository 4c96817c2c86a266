"""Upstream's layout: list files, YOLO labels, and a COCO file for evaluation."""

import shutil

import pytest

from tests.data.datasets.making import BOX, coco_content, contents, kinds, lay_out, opened, write

DOG = [("dog", BOX)]
NAMES = ["cat", "dog"]


@pytest.fixture
def root(tmp_path):
    content = coco_content({"2.jpg": DOG * 2, "3.jpg": DOG, "unlisted.jpg": DOG}, {"cat": 17, "dog": 18})
    content["annotations"][0]["area"] = 150
    content["annotations"][1]["iscrowd"] = 1
    files = {
        "train2017.txt": "./images/train2017/1.jpg\n",
        "val2017.txt": "./images/val2017/3.jpg\n./images/val2017/2.jpg\n",
        "annotations/instances_val2017.json": content,
    }
    stems = ["train2017/1", "val2017/2", "val2017/3"]
    return lay_out(tmp_path, *(f"images/{s}.jpg" for s in stems), *(f"labels/{s}.txt" for s in stems), files=files)


def by_keys(root, names=NAMES):
    return opened(train_set=str(root / "train2017.txt"), val_set=str(root / "val2017.txt"), names=names)


@pytest.mark.parametrize("way", [by_keys, lambda root: opened(root, names=NAMES, nc=2), opened])
def test_a_json_that_describes_the_list_is_the_truth(root, way):
    dataset = way(root)
    val = dataset.splits["val"]
    assert contents(dataset) == {"train": {"1.jpg": DOG}, "val": {"2.jpg": DOG * 2, "3.jpg": DOG}}
    assert (val.crowd.tolist(), val.areas.tolist()) == ([False, True, False], [150, 200, 200])
    assert (dataset.names, val.category_ids, kinds(dataset)) == (NAMES, [17, 18], ["truth"])


def test_other_names_for_the_same_boxes_are_matched_by_position(root):
    val = by_keys(root, ["猫", "狗"]).splits["val"]
    assert (val.classes.tolist(), val.category_ids) == ([1, 1, 1], [17, 18])


@pytest.mark.parametrize("edited", ["0 0.5 0.5 0.5 0.5", "1 0.6 0.5 0.5 0.5", ""])
def test_labels_that_were_edited_since_win(root, edited):
    write(root / "labels/val2017/3.txt", edited)
    dataset = by_keys(root)
    assert not dataset.splits["val"].crowd.any()
    assert "differ from theirs in 1 images" in dataset.problems[0].message


def test_without_label_files_the_json_is_the_truth(root):
    shutil.rmtree(root / "labels/val2017")
    assert by_keys(root).splits["val"].crowd.tolist() == [False, True, False]


def test_a_broken_json_beside_good_labels_stops_nothing(root):
    write(root / "annotations/instances_val2017.json", "{")
    dataset = by_keys(root)
    assert (len(dataset.splits["val"].boxes), kinds(dataset)) == (2, ["unused_file"])
