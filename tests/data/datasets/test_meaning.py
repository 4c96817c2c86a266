"""A dataset has one meaning, decided from all its files. What is guessed or left unread is said."""

import numpy as np
import pytest

from mindyolo.checkpoint.manifest import changes_since, manifest_id, save_manifest
from mindyolo.config.load import load_config
from mindyolo.data.datasets import open_dataset
from mindyolo.data.datasets.formats import csv_table
from mindyolo.data.datasets.problems import LabelError
from mindyolo.data.datasets.sources import ReadOptions
from mindyolo.errors import InputError
from tests.data.datasets import writers
from tests.data.datasets.making import (
    BOX,
    ROW,
    SIZE,
    coco_content,
    coco_text,
    contents,
    image,
    inspected,
    kinds,
    lay_out,
    opened,
    voc_text,
    write,
    yolo_set,
)

DOG = [("dog", BOX)]
BOTH = {"train": {"a.jpg": DOG}, "val": {"b.jpg": DOG}}
BOX_ROW = ROW.strip()
LABELME = writers.labelme({"x": (SIZE, DOG)}, [])["images/x.json"]


def with_rows(root, train, val):
    return lay_out(yolo_set(root), files={"labels/train/a.txt": train, "labels/val/b.txt": val})


def doubts(dataset):
    return [problem.message for problem in dataset.problems if problem.kind == "two_readings"]


@pytest.mark.parametrize(
    ("clear", "unclear"), [(".4 .4 2 .6 .6 2", ".45 .45 1 .55 .55 1"), ("0.9 7", "0.9 1")], ids=["keypoints", "tracks"]
)
def test_one_split_settles_the_rows_of_another_whichever_is_opened(tmp_path, clear, unclear):
    with_rows(tmp_path, f"{BOX_ROW} {clear}", f"{BOX_ROW} {unclear}")
    alone = opened(tmp_path, splits=["val"], weights=["cat", "dog"])
    dataset = opened(tmp_path)
    assert (contents(dataset), kinds(dataset), kinds(alone)) == (BOTH, ["extra_columns"], ["extra_columns"])
    assert alone.splits["val"].fingerprint == dataset.splits["val"].fingerprint


@pytest.mark.parametrize(
    ("tail", "shape", "as_polygon"),
    [(".45 .45 1 .55 .55 1", "[2, 3]", (18, 9, 40, 20)), (".3 .3 .7 .7 .7 .3 .3 .7", "[4, 2]", (12, 6, 28, 14))],
)
def test_keypoints_or_a_polygon_is_said_with_the_keys_that_settle_it(tmp_path, caplog, tail, shape, as_polygon):
    with_rows(tmp_path, f"{BOX_ROW} {tail}", f"{BOX_ROW} {tail}")
    assert contents(opened(tmp_path)) == BOTH
    (message,) = doubts(inspected(tmp_path))
    assert all(words in message for words in ("keypoints", "polygon", f"kpt_shape: {shape}", "--data.yolo_columns"))
    assert message in caplog.text
    for value, box in (("keypoints", BOX), ("polygon", as_polygon)):
        dataset = inspected(tmp_path, yolo_columns=value)
        assert (contents(dataset)["val"], dataset.problems) == ({"b.jpg": [("dog", box)]}, [])
    write(tmp_path / "data.yaml", (tmp_path / "data.yaml").read_text() + f"kpt_shape: {shape}")
    dataset = inspected(tmp_path)
    assert (contents(dataset), dataset.problems) == (BOTH, [])


@pytest.mark.parametrize(
    ("column", "value", "box"),
    [("90", "degrees", (15, 0, 25, 20)), ("-0.5236", "radians", (8.84, 0.67, 31.16, 19.33)), ("0.8", "ignore", BOX)],
)
def test_a_last_column_may_be_an_angle(tmp_path, column, value, box):
    with_rows(tmp_path, f"{BOX_ROW} {column}", f"{BOX_ROW} 0")
    dataset = inspected(tmp_path)
    assert contents(dataset) == BOTH
    assert "an angle" in doubts(dataset)[0]
    assert f"--data.yolo_columns {value}" in doubts(dataset)[0]
    dataset = inspected(tmp_path, yolo_columns=value)
    assert (contents(dataset), dataset.problems) == ({"train": {"a.jpg": [("dog", box)]}, "val": BOTH["val"]}, [])


def random_rows(generator, kind, points):
    """Thirty rows, and their boxes from 0 to 1."""
    rows = []
    boxes = []
    for _ in range(30):
        centre = generator.uniform(0.3, 0.7, 2)
        half = generator.uniform(0.05, 0.25, 2)
        if kind == "keypoints":
            values = np.vstack([centre, 2 * half, centre + generator.uniform(-1, 1, (points, 2)) * half])
            corners = np.array([centre - half, centre + half])
        else:
            count = points or generator.integers(5, 30)
            angles = (np.arange(count) + generator.random()) * 2 * np.pi / count
            radii = generator.uniform(0.6, 1, (count, 1)) if kind == "outline" else 1
            values = corners = centre + radii * half * np.column_stack([np.cos(angles), np.sin(angles)])
        rows.append("1 " + " ".join(map(str, values.ravel())))
        boxes.append([*corners.min(axis=0), *corners.max(axis=0)])
    return "\n".join(rows), np.array(boxes)


@pytest.mark.parametrize(
    ("kind", "points"),
    [
        *(("keypoints", count) for count in (1, 2, 4, 5, 17)),
        ("rotated", 4),
        ("outline", 4),
        ("outline", 12),
        ("outline", 0),
    ],
)
def test_random_keypoints_and_polygons_are_told_apart(tmp_path, kind, points):
    text, boxes = random_rows(np.random.default_rng(points), kind, points)
    dataset = inspected(with_rows(tmp_path, text, ROW))
    np.testing.assert_allclose(dataset.splits["train"].boxes, boxes * [*SIZE, *SIZE], atol=1e-4)
    assert bool(doubts(dataset)) == (kind == "keypoints")


def test_vias_class_attribute_is_chosen_for_all_splits(tmp_path):
    for folder, name, attributes in (("train", "a", {"type": "dog", "name": "Rex"}), ("val", "b", {"name": "Bo"})):
        region = writers.via_region("", BOX) | {"region_attributes": attributes}
        lay_out(tmp_path / folder, f"{name}.jpg", files={"via.json": writers.via_content({f"{name}.jpg": [region]})})
    dataset = inspected(tmp_path)
    assert "'type', or 'name'" in doubts(dataset)[0]
    assert "no region has the attribute 'type' (found: name)" in str(dataset.findings.errors()[0])
    dataset = inspected(tmp_path, class_attribute="name")
    assert (dataset.names, doubts(dataset)) == (["Bo", "Rex"], [])


def test_a_partly_converted_folder_loses_no_label(tmp_path):
    lay_out(tmp_path, "a.jpg", "a.txt", "b.jpg", files={"a.json": LABELME, "b.json": LABELME})
    everything = {"train": {"a.jpg": DOG, "b.jpg": DOG}}
    assert contents(inspected(tmp_path)) == everything  # class 1 has no name, so the JSON is used for both
    write(tmp_path / "classes.txt", "cat\ndog")
    dataset = inspected(tmp_path)
    assert contents(dataset) == everything
    assert "1 of the images, such as this file's, have no YOLO label, but have LabelMe" in str(dataset.problems[1])
    dataset = inspected(tmp_path, format="yolo")
    assert contents(dataset) == {"train": {"a.jpg": DOG, "b.jpg": []}}
    assert "other_labels" in kinds(dataset)
    write(tmp_path / "a.txt", "")
    assert [p.file for p in inspected(tmp_path).problems if p.kind == "unread_labels"] == [str(tmp_path / "a.json")]


def test_a_conversion_without_names_is_used_for_all_splits_or_for_none(tmp_path):
    lay_out(tmp_path, "train/a.jpg", "val/b.jpg", "val/b.txt", files={"train/a.json": LABELME, "val/b.json": LABELME})
    assert contents(opened(tmp_path, splits=["val"], weights=["dog", "cat"])) == {"val": BOTH["val"]}
    assert inspected(lay_out(tmp_path, "train/a.txt")).names == ["0", "1"]


@pytest.mark.parametrize(
    ("path", "content", "title"),
    [
        ("images/train/via.json", writers.via({"a": (SIZE, DOG)}, [])["via_region_data.json"], "VIA"),
        ("annotations.xml", writers.cvat_text(""), "CVAT"),
        ("annotations/extra.json", coco_text("a.jpg"), "COCO"),
        ("labels/boxes.csv", "a.jpg,1,2,3,4,cat", "CSV"),
        ("images/train/outputs/a.xml", voc_text(), "Pascal VOC"),
        ("images/train/a.json", '{"objects": [{"classTitle": "cat"}]}', "Supervisely"),
        ("val.record", "x", "TFRecord"),
    ],
)
def test_a_label_file_that_lies_unread_is_named(tmp_path, caplog, path, content, title):
    assert opened(yolo_set(tmp_path)).problems == []
    write(tmp_path / path, content)
    dataset = opened(tmp_path)
    assert (contents(dataset), kinds(dataset)) == (BOTH, ["unread_labels"])
    assert f"{tmp_path / path}: it is" in caplog.text
    assert title in caplog.text


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"valid/b.json": LABELME}, "valid"),
        ({"valid/_annotations.csv": "b.jpg,1,1,9,9,dog"}, "valid/_annotations.csv"),
        ({"val.txt": "valid/b.jpg"}, "val.txt"),
    ],
)
def test_a_split_in_another_format_than_the_rest_is_named(tmp_path, files, named):
    lay_out(tmp_path, "train/a.jpg", "valid/b.jpg", files={"train/_annotations.coco.json": coco_text("a.jpg"), **files})
    assert [p.file for p in inspected(tmp_path).problems if p.severity == "warning"] == [str(tmp_path / named)]
    if named != "val.txt":
        assert list(contents(opened(tmp_path, val_set=str(tmp_path / named)))["val"]) == ["b.jpg"]


def test_other_files_beside_the_images_are_not_labels(tmp_path):
    files = {"images/train/a.json": {"camera": "x"}, "images/train/a.csv": "t,iso\n1,100", "notes.txt": "1 2 3"}
    dataset = opened(lay_out(yolo_set(tmp_path), files=files))
    assert (contents(dataset), dataset.problems) == (BOTH, [])


def test_data_format_chooses_between_a_conversion_and_its_original(tmp_path):
    files = {"train.json": coco_content({"a.jpg": [("cat", BOX)]}), "a.json": LABELME}
    lay_out(tmp_path, "a.jpg", files=files)
    dataset = inspected(tmp_path)
    assert contents(dataset) == {"train": {"a.jpg": [("cat", BOX)]}}
    assert "add --data.format labelme" in str(dataset.problems[0])
    assert contents(inspected(tmp_path, format="labelme")) == {"train": {"a.jpg": DOG}}
    with pytest.raises(InputError, match=r"data\.format is kitti, but .*a\.json is LabelMe"):
        inspected(tmp_path, format="kitti")


def test_images_that_an_annotation_file_leaves_out_are_counted(tmp_path):
    dataset = inspected(lay_out(tmp_path, "a.jpg", "b.jpg", files={"val.json": coco_text("a.jpg")}))
    assert "names 1 of its images, such as b.jpg" in str(dataset.problems[0])


def test_crowds_that_are_really_objects(tmp_path):
    content = coco_content({"a.jpg": [*DOG, ("cat", BOX), ("cat", (1, 1, 9, 9))]})
    for annotation in content["annotations"]:
        annotation["iscrowd"] = 1
    with pytest.raises(InputError, match=r"all 3 boxes are iscrowd=1.*--data\.crowd_as_objects True"):
        opened(lay_out(tmp_path, "a.jpg", files={"val.json": content}))
    assert not opened(tmp_path, crowd_as_objects=True).splits["val"].crowd.any()
    content["annotations"][0]["iscrowd"] = 0
    assert "2 of the 3 boxes" in doubts(opened(lay_out(tmp_path, files={"val.json": content})))[0]


def test_the_limit_on_missing_images_can_be_lifted_as_the_error_says(tmp_path):
    lay_out(tmp_path, "a.jpg", files={"val.json": coco_text("a.jpg", "b.jpg", "c.jpg")})
    with pytest.raises(InputError, match=r"2 of the 3 images.*--data\.max_unusable 0\.67\."):
        opened(tmp_path)
    assert contents(opened(tmp_path, max_unusable=0.67)) == {"val": {"a.jpg": DOG}}
    with pytest.raises(InputError, match="limit of 66%"):
        opened(tmp_path, max_unusable=0.66)


def test_train_txt_is_preferred_to_train1_txt_which_is_named(tmp_path):
    (yolo_set(tmp_path) / "data.yaml").unlink()
    files = {"train.txt": "a.jpg", "train1.txt": "b.jpg", "val.txt": "b.jpg", "classes.txt": "cat\ndog"}
    dataset = opened(lay_out(tmp_path, files=files))
    assert (contents(dataset), [problem.file for problem in dataset.problems]) == (BOTH, [str(tmp_path / "train1.txt")])


def test_a_validation_list_may_name_images_of_the_training_folder(tmp_path):
    paths = [f"training/{name}" for name in ("images/a.jpg", "images/b.jpg", "labels/a.txt", "labels/b.txt")]
    lay_out(tmp_path, *paths, files={"train.txt": "a", "val.txt": "b", "classes.txt": "cat\ndog"})
    assert contents(opened(tmp_path)) == BOTH
    with pytest.raises(InputError, match=r"In val.*1 missing"):  # now the split has a folder of its own
        opened(lay_out(tmp_path, "val/images/c.jpg"))


def test_a_recipes_coco_names_do_not_reach_another_training_set(tmp_path):
    root = yolo_set(tmp_path / "pets")
    text = f"__BASE__: [yolov5n]\ndata:\n  train_set: {root}/images/train\n  val_set: {root}/images/val\n"
    assert open_dataset(load_config(write(tmp_path / "my.yaml", text)).data).names == ["cat", "dog"]
    own = write(tmp_path / "own.yaml", "__BASE__: [yolov5n]\ndata: {names: [dog, cat]}")
    assert load_config(own, {"data.train_set": "x"}).data.names == ["dog", "cat"]
    assert len(load_config("yolov5n", {"data.train_set": "/data/coco/train2017.txt"}).data.names) == 80


@pytest.mark.parametrize("place", ["labels/train/batch2", "more/train"])
def test_the_label_of_a_background_image_is_found_anywhere_in_the_dataset(tmp_path, place):
    yolo_set(tmp_path, train="ab", val="c")
    (tmp_path / place).mkdir(parents=True)
    (tmp_path / "labels/train/b.txt").rename(tmp_path / place / "b.txt")
    unread = [problem.file for problem in inspected(tmp_path).problems if problem.kind == "unread_labels"]
    assert unread == [str(tmp_path / place / "b.txt")]


def csv_classes(text, **options):
    return [label.name for each in csv_table.parse(text, ReadOptions(**options)).images for label in each.labels]


def test_a_csv_whose_class_column_is_in_doubt_is_refused():
    with pytest.raises(LabelError, match="second column or in the last"):
        csv_classes("a.jpg,0,10,20,30,40\nb.jpg,0,11,21,31,41\n")
    assert csv_classes("a.jpg,1,2,30,40,7\nb.jpg,3,2,30,40,7.0\nc.jpg,4,2,30,40,7\n") == ["7"] * 3
    table = "filename,class,Label,xmin,ymin,xmax,ymax\na.jpg,pet,cat,1,2,3,4\na.jpg,pet,dog,1,2,3,4\n"
    with pytest.raises(LabelError, match=r"'class' or in 'Label'\. Name it with --data\.class_attribute"):
        csv_classes(table)
    assert csv_classes(table, class_attribute="Label") == ["cat", "dog"]
    assert csv_classes(table.replace("dog", "cat")) == ["pet", "pet"]


def test_ignore_regions_are_not_counted_as_boxes_nor_blamed_for_another_images_change(tmp_path):
    def row(name):
        return f"{name} 0.00 0 0.0 2 2 12 12 0 0 0 0 0 0 0\n"

    for name, rows in {"a": row("Car") + row("DontCare"), "b": row("Van")}.items():
        image(tmp_path / f"train/{name}.png")
        write(tmp_path / f"train/{name}.txt", rows)
    before = inspected(tmp_path).splits["train"]
    save_manifest(tmp_path / ".manifests", before)
    write(tmp_path / "train/b.txt", row("Car"))
    changes = changes_since(tmp_path / ".manifests", manifest_id(before), inspected(tmp_path).splits["train"])
    assert changes.relabelled == [str(tmp_path / "train/b.png")]
    assert "'Car' (2 boxes)" in str(inspected(tmp_path, names=["Van"]).problems)
