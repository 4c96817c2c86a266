"""The reading side of failures that users of other trainers have reported in public."""

import threading

import numpy as np
import pytest
from PIL import Image

from mindyolo.data.datasets import cache
from mindyolo.data.images import read_image
from mindyolo.errors import InputError
from tests.data.datasets.making import (
    BOX,
    ROW,
    coco_content,
    coco_text,
    contents,
    exif,
    image,
    kinds,
    lay_out,
    objects,
    opened,
    voc_text,
    write,
    yolo_set,
)

DOG = [("dog", BOX)]


def test_any_file_name_works(tmp_path):
    stems = ["01", "1", "a/1", "b/1", "car_a"]
    yolo_set(tmp_path, train=stems)
    write(tmp_path / "labels/train/b/1.txt", "0 0.5 0.5 0.5 0.5")
    split = opened(tmp_path).splits["train"]
    assert [split.image_id(at) for at in range(len(split))] == [f"{stem}.jpg" for stem in stems]
    assert split.classes.tolist() == [1, 1, 1, 0, 1]


def test_evaluation_needs_no_json_and_one_that_lacks_an_image_is_set_aside(tmp_path):
    write(yolo_set(tmp_path, val="bc") / "val.txt", "./images/val/b.jpg\n./images/val/c.jpg")
    expected = {"val": {"b.jpg": DOG, "c.jpg": DOG}}
    assert contents(opened(val_set=str(tmp_path / "val.txt"))) == expected
    write(tmp_path / "annotations/instances_val2017.json", coco_text("b.jpg"))
    dataset = opened(val_set=str(tmp_path / "val.txt"))
    assert contents(dataset) == expected
    assert "describes 1 of the 2 listed images" in dataset.problems[0].message


def test_class_numbers_are_checked_against_the_class_count_and_not_against_80(tmp_path):
    lay_out(tmp_path, "val/a.jpg", files={"val/a.txt": "85 0.5 0.5 0.5 0.5"})
    assert opened(tmp_path, nc=89).splits["val"].classes.tolist() == [85]
    write(tmp_path / "val/a.txt", ROW + "3 0.5 0.5 0.5 0.5")
    with pytest.raises(InputError, match=r"a\.txt, line 2: class 3 is out of range.* 0 to 2"):
        opened(tmp_path, nc=3)


def test_paths_that_lead_nowhere_are_missing_and_not_corrupt(tmp_path):
    write(tmp_path / "val.txt", "./photos/a.jpg\n./photos/b.jpg\n")
    with pytest.raises(InputError, match=rf"\(2 missing\).*val\.txt, line 1: .*{tmp_path}/photos/a\.jpg"):
        opened(val_set=str(tmp_path / "val.txt"))


def two_jsons(root, val_name, val_categories):
    train = coco_content({"a.jpg": DOG}, {"cat": 1, "dog": 2, "bird": 3})
    val = coco_content({"b.jpg": [(val_name, BOX)]}, val_categories)
    return lay_out(root, "a.jpg", "b.jpg", files={"train.json": train, "val.json": val})


@pytest.mark.parametrize("categories", [{"dog": 1, "cat": 2}, {"bird": 3, "cat": 7, "dog": 90}])
def test_splits_that_number_their_classes_differently_agree(tmp_path, categories):
    for splits in (None, ["val"]):
        dataset = opened(two_jsons(tmp_path, "dog", categories), splits=splits)
        assert (dataset.names, dataset.splits["val"].classes.tolist()) == (["cat", "dog", "bird"], [1])


def test_a_name_that_train_does_not_know_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"In val, the class 'Dog'.*Did you mean 'dog'"):
        opened(two_jsons(tmp_path, "Dog", {"Dog": 2}))


def test_a_misspelt_name_in_the_config_gets_the_closest(tmp_path):
    with pytest.raises(InputError, match=r"'dog'.*data\.names.*Did you mean 'dgo'"):
        opened(two_jsons(tmp_path, "dog", {"dog": 2}), names=["cat", "dgo", "bird"])


def test_category_ids_never_come_from_the_path(tmp_path):
    listed = write(yolo_set(tmp_path / "my_coco") / "val2017.txt", "./images/val/b.jpg")
    assert opened(val_set=str(listed), dataset_name="coco").splits["val"].category_ids == [0, 1]


def test_the_cache_does_not_outlive_an_edit(tmp_path):
    opened(yolo_set(tmp_path))
    write(tmp_path / "labels/val/b.txt", ROW.replace("1", "0"))
    assert opened(tmp_path).splits["val"].classes.tolist() == [0]
    write(tmp_path / "data.yaml", "train: images/train\nval: images/val\nnames: [cat]")
    with pytest.raises(InputError, match="class 1 is out of range"):
        opened(tmp_path)


def test_nothing_is_written_into_a_dataset_and_lists_over_one_folder_stay_apart(tmp_path):
    def state():
        return {path: path.stat().st_ctime_ns for path in (tmp_path, *tmp_path.rglob("*"))}

    files = {"train.txt": "images/a.jpg", "val.txt": "images/b.jpg", "labels.cache.npy": "not ours"}
    lay_out(tmp_path, "images/a.jpg", "images/b.jpg", "labels/a.txt", "labels/b.txt", files=files)
    before = state()
    for _ in range(2):
        assert contents(opened(tmp_path, names=["cat", "dog"])) == {"train": {"a.jpg": DOG}, "val": {"b.jpg": DOG}}
    assert state() == before


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("label", ["yolo", "upright voc", "stored voc"])
def test_a_box_stays_on_its_pixels_under_exif_rotation(tmp_path, orientation, label):
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:8, 8:24] = 255
    (tmp_path / "val").mkdir()
    Image.fromarray(pixels).save(tmp_path / "val/a.jpg", quality=100, exif=exif(orientation))
    upright = read_image(str(tmp_path / "val/a.jpg"))[..., 0] > 128
    height, width = upright.shape
    ys, xs = np.nonzero(upright)
    box = x1, y1, x2, y2 = xs.min(), ys.min(), xs.max() + 1, ys.max() + 1
    if label == "yolo":
        row = [(x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height]
        write(tmp_path / "val/a.txt", " ".join(map(str, [0, *row])))
    elif label == "stored voc" and orientation > 4:  # the others keep the size, so nothing tells them from upright
        write(tmp_path / "val/a.xml", voc_text([("0", (8, 0, 24, 8))], size=(64, 32)))
    else:
        write(tmp_path / "val/a.xml", voc_text([("0", box)], size=(width, height)))
    split = opened(tmp_path).splits["val"]
    assert (objects(split), split.sizes.tolist()) == ({"a.jpg": [("0", box)]}, [[width, height]])


def test_a_cut_jpeg_is_named_and_one_with_a_tail_is_used(tmp_path):
    yolo_set(tmp_path, train=["cut", "tail"])
    data = image(tmp_path / "images/train/cut.jpg", (200, 200)).read_bytes()
    cut = write(tmp_path / "images/train/cut.jpg", data[: len(data) * 6 // 10])
    tail = write(tmp_path / "images/train/tail.jpg", data + b"camera notes" * 9)
    dataset = opened(tmp_path)
    assert list(objects(dataset.splits["train"])) == ["tail.jpg"]
    assert [(problem.file, "truncated" in problem.message) for problem in dataset.problems] == [(str(cut), True)]
    assert tail.read_bytes() == data + b"camera notes" * 9


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16"])
def test_chinese_class_names_in_any_encoding(tmp_path, encoding, caplog):
    text = "train: images/train\r\nval: images/val\r\nnames: [猫, 安全帽]\r\n"
    write(yolo_set(tmp_path) / "data.yaml", text.encode(encoding))
    assert opened(tmp_path).names == ["猫", "安全帽"]
    assert ("GB18030" in caplog.text) == (encoding == "gbk")


def test_chinese_and_spaced_paths(tmp_path):
    root = lay_out(tmp_path, "数据/图 片.jpg", "数据/图 片.txt", files={"val.txt": "数据\\图 片.jpg".encode("gbk")})
    split = opened(root).splits["val"]
    assert split.path(0) == str(tmp_path / "数据/图 片.jpg")
    assert read_image(split.path(0)).shape == (20, 40, 3)


def test_annotation_id_0_in_a_json_with_no_info(tmp_path):
    content = coco_content({"a.jpg": DOG})
    assert (content["annotations"][0]["id"], set(content)) == (0, {"images", "annotations", "categories"})
    dataset = opened(lay_out(tmp_path, "a.jpg", files={"val.json": content}))
    assert (contents(dataset), kinds(dataset)) == ({"val": {"a.jpg": DOG}}, [])


def test_a_validation_split_with_no_labels_is_an_error_and_a_test_split_is_not(tmp_path):
    lay_out(yolo_set(tmp_path, val=()), "images/val/b.jpg", "images/test/c.jpg").joinpath("data.yaml").unlink()
    with pytest.raises(InputError, match=r"In val, none of the 1 images has a label.*b\.jpg"):
        opened(tmp_path, splits=["val"])
    assert contents(opened(tmp_path, splits=["test"])) == {"test": {"c.jpg": []}}


def test_others_wait_for_a_slow_scan_and_take_over_when_it_fails(tmp_path, monkeypatch):
    scanning = threading.Event()
    release = threading.Event()
    build = cache.build_index
    results = []

    def first_one_fails(sources):
        if not scanning.is_set():
            scanning.set()
            release.wait(30)
            raise InputError("stopped")
        return build(sources)

    def rank():
        try:
            results.append(len(opened(tmp_path).splits["train"]))
        except InputError as error:
            results.append(str(error))

    monkeypatch.setattr(cache, "build_index", first_one_fails)
    yolo_set(tmp_path)
    ranks = [threading.Thread(target=rank) for _ in range(2)]
    ranks[0].start()
    scanning.wait(30)
    ranks[1].start()
    ranks[1].join(0.3)
    assert results == []
    release.set()
    for each in ranks:
        each.join()
    assert set(results) == {"stopped", 1}
