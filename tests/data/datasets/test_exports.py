"""What particular tools save: CVAT, Label Studio, labelImg, Darknet, Roboflow and Ultralytics."""

import pytest

from mindyolo.errors import InputError
from tests.data.datasets.making import (
    BOX,
    coco_content,
    coco_text,
    contents,
    exif,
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
NAMES = "cat\ndog\n"
TWINS = "images/train/a.jpg labels/train/a.txt images/val/b.jpg labels/val/b.txt"
VOC = "JPEGImages/a.jpg JPEGImages/b.jpg Annotations/a.xml Annotations/b.xml"
DARKNET = "data/obj/a.jpg data/obj/a.txt data/obj/b.jpg data/obj/b.txt"
DARKNET_LISTS = {"data/t.txt": "data/obj/a.jpg", "data/v.txt": "data/obj/b.jpg", "data/coco.names": "person\nbicycle"}
OBJ_DATA = "classes = 2\ntrain = data/t.txt\nvalid = data/v.txt\n"

LAYOUTS = {
    "darknet with a cfg folder": (
        DARKNET,
        DARKNET_LISTS | {"cfg/obj.data": OBJ_DATA + "names = data/obj.names", "data/obj.names": NAMES},
    ),
    "darknet with names in cfg": (
        DARKNET,
        DARKNET_LISTS | {"obj.data": "eval = coco\n" + OBJ_DATA + "names = cfg/obj.names", "cfg/obj.names": NAMES},
    ),
    "cvat voc with a default subset": (
        VOC,
        {"ImageSets/Main/default.txt": "a", "ImageSets/Main/Validation.txt": "b", "ImageSets/Main/x.txt": "b -1"},
    ),
    "cvat yolo with a default subset": (
        "images/default/a.jpg labels/default/a.txt images/Validation/b.jpg labels/Validation/b.txt",
        {
            "data.yaml": "Validation: Validation.txt\ndefault: default.txt\nnames: [cat, dog]\npath: .",
            "default.txt": "data/images/default/a.jpg",
            "Validation.txt": "data/images/Validation/b.jpg",
        },
    ),
    "label studio yolo with the original images": (
        "train/images/a.jpg train/labels/1a2b3c4d-a.txt val/images/b.jpg val/labels/0f9e8d7c__pets%5Cb.txt",
        {"classes.txt": NAMES},
    ),
    "label studio coco with the original images": (
        "train/images/a.jpg val/images/b.jpg",
        {
            "train/result.json": coco_text("images/1a2b3c4d-a.jpg"),
            "val/result.json": coco_text("files/?d=pets%5Cb.jpg"),
        },
    ),
    "labelImg with a save folder": ("train/pics/a.jpg train/outputs/a.xml val/b.jpg val/saved/b.xml", {}),
    "splits with a prefix": ("pets_train/a.jpg pets_train/a.xml pets_val/b.jpg pets_val/b.xml", {}),
    "a data.yaml for coco folders": (
        "train/a.jpg valid/b.jpg",
        {
            "data.yaml": "train: train\nval: valid\nnames: [cat, dog]",
            "train/_annotations.coco.json": coco_text("a.jpg"),
            "valid/_annotations.coco.json": coco_text("b.jpg"),
        },
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_an_export_is_read_as_it_lies(tmp_path, name):
    paths, files = LAYOUTS[name]
    dataset = opened(lay_out(tmp_path, *paths.split(), files=files))
    assert (contents(dataset), dataset.problems) == (BOTH, [])


@pytest.mark.parametrize(
    ("paths", "files"),
    [
        (
            "export/images/a.jpg export/labels/a.txt",
            {"data.yaml": "train: ../train/images\nval: ../valid/images\nnames: [cat, dog]"},
        ),
        ("a.jpg a.txt", {"obj.data": "train=t.txt\neval=coco", "t.txt": "a.jpg", "obj.names": NAMES}),
        ("a.jpg", {"a.xml": voc_text().replace("<object>", "<all><object>").replace("</object>", "</object></all>")}),
    ],
)
def test_an_export_with_one_split_is_train(tmp_path, paths, files):
    dataset = inspected(lay_out(tmp_path / "pets", *paths.split(), files=files))
    assert (contents(dataset), kinds(dataset)) == ({"train": BOTH["train"]}, ["held_out"])


@pytest.mark.parametrize(
    ("degrees", "expected"), [(0.0, BOX), (90.0, (15, 0, 25, 20)), (180, BOX), (330.0, (8.84, 0.67, 31.16, 19.33))]
)
def test_a_rotated_cvat_box_becomes_the_box_around_it(tmp_path, degrees, expected):
    content = coco_content({"a.jpg": DOG})
    content["annotations"][0] |= {"segmentation": [], "attributes": {"occluded": False, "rotation": degrees}}
    angle = f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
    for at, files in enumerate([{"annotations/instances_default.json": content}, {"a.xml": voc_text(extra=angle)}]):
        dataset = inspected(lay_out(tmp_path / str(at), "a.jpg", files=files))
        assert contents(dataset)["train"] == {"a.jpg": [("dog", expected)]}


@pytest.mark.parametrize(
    "tails", [("0.9 1", "0.8 7"), ("0 0 0 0 0 0", "0 0 0 0 0 0"), ("0.4 0.4 1 0.6 0.6 1", "0.1 0.1 2 0.2 0.2 2")]
)
def test_tracks_and_hidden_keypoints_are_not_polygons(tmp_path, tails):
    rows = "1 0.5 0.5 0.5 0.5 {}\n0 0.25 0.25 0.5 0.5 {}\n".format(*tails)
    dataset = inspected(lay_out(tmp_path, "a.jpg", files={"a.txt": rows, "classes.txt": NAMES}))
    assert contents(dataset)["train"] == {"a.jpg": [*DOG, ("cat", (0, 0, 20, 10))]}


def test_kpt_shape_holds_for_a_split_that_is_named_directly(tmp_path):
    files = {"data.yaml": "names: [cat, dog]\nkpt_shape: [2, 2]", "labels/val/b.txt": "1 .5 .5 .5 .5 .4 .4 .6 .6"}
    lay_out(tmp_path, "images/val/b.jpg", files=files)
    assert contents(opened(val_set=str(tmp_path / "images/val"))) == {"val": BOTH["val"]}


@pytest.mark.parametrize(
    ("paths", "files", "left_out"),
    [
        (VOC, {"ImageSets/Main/Train.txt": "a", "ImageSets/Main/batch2.txt": "b"}, "batch2.txt"),
        (TWINS, {"data.yaml": "train: images/train\nnames: [cat, dog]"}, "images/val"),
        ("a.jpg a.txt", {"data.yaml": "train: a.jpg\nBatch2: Batch2.txt\nnames: [cat, dog]"}, "Batch2.txt"),
    ],
)
def test_labelled_images_are_not_left_out_silently(tmp_path, paths, files, left_out):
    dataset = inspected(lay_out(tmp_path, *paths.split(), files=files))
    assert (contents(dataset), kinds(dataset)) == ({"train": BOTH["train"]}, ["unused_file", "held_out"])
    assert left_out in str(dataset.problems[0])


def test_a_backup_of_a_split_is_not_that_split(tmp_path):
    lay_out(tmp_path, "train/a.jpg", "train/a.xml", "val/b.jpg", "val/b.xml")
    lay_out(tmp_path, "val_old/c.jpg", "val_old/c.xml")
    dataset = opened(tmp_path)
    assert (contents(dataset), kinds(dataset)) == (BOTH, ["unused_file"])


def test_a_missing_coco_image_does_not_give_its_boxes_to_a_namesake(tmp_path):
    content = coco_content({"gone/a.jpg": [("cat", (1, 1, 9, 9))], "a.jpg": DOG})
    dataset = inspected(lay_out(tmp_path, "images/a.jpg", files={"result.json": content}))
    assert (contents(dataset)["train"], kinds(dataset)) == (BOTH["train"], ["missing_image", "held_out"])


@pytest.mark.parametrize("labels", [("1a2b3c4d-a.txt", "5e6f7a8b-a.txt"), ("20240131-a.txt",)])
def test_a_doubtful_prefix_is_not_removed(tmp_path, labels):
    dataset = inspected(lay_out(tmp_path, "a.jpg", "b.jpg", "b.xml", *labels))
    assert contents(dataset)["train"] == {"a.jpg": [], "b.jpg": DOG}
    assert kinds(dataset).count("orphan_label") == len(labels)


def test_one_classes_file_names_the_folders_that_lack_it(tmp_path):
    lay_out(tmp_path, *TWINS.split(), files={"labels/train/classes.txt": NAMES})
    dataset = opened(tmp_path)
    assert (contents(dataset), kinds(dataset)) == (BOTH, ["odd_class"])
    write(tmp_path / "labels/train/classes.txt", "cat\nfox\n")
    assert contents(opened(tmp_path))["val"] == {"b.jpg": [("fox", BOX)]}


def test_unnamed_labels_among_named_ones_get_a_warning(tmp_path):
    paths = [f"{name}/{name}.{suffix}" for name in "abc" for suffix in ("jpg", "txt")]
    dataset = inspected(lay_out(tmp_path, *paths, files={"a/classes.txt": NAMES, "b/classes.txt": "dog\ncat"}))
    assert contents(dataset)["train"] == {"a.jpg": DOG, "b.jpg": [("cat", BOX)], "c.jpg": [("1", BOX)]}
    assert "kept apart" in str(dataset.problems[0])


def test_a_classes_file_in_another_order_than_the_yaml_gets_a_warning(tmp_path):
    write(yolo_set(tmp_path) / "labels/train/classes.txt", NAMES)
    assert opened(tmp_path).problems == []
    write(tmp_path / "labels/train/classes.txt", "dog\ncat")
    dataset = opened(tmp_path)
    assert contents(dataset) == BOTH
    assert "'dog' is class 0 here, but 1" in str(dataset.problems[0])


def test_a_full_width_comma_does_not_shift_the_classes(tmp_path):
    lay_out(tmp_path, "a.jpg", "a.txt")
    names = ["猫\uff0c狗", "鸟"]
    with pytest.raises(InputError, match=r"data\.names.*full-width comma"):
        inspected(tmp_path, names=names)
    write(tmp_path / "data.yaml", f"names: [{', '.join(names)}]")
    with pytest.raises(InputError, match=r"data\.yaml.*full-width comma"):
        inspected(tmp_path)
    write(tmp_path / "data.yaml", f"nc: 2\nNames: [{names[0]}, no]")
    assert inspected(tmp_path).names == [names[0], "no"]


def test_labelled_images_of_an_unsupported_format_count_as_unreadable(tmp_path):
    files = {f"images/train/{name}": "x" for name in ("a.heic", "c.HEIC", "unlabelled.avif")}
    dataset = opened(lay_out(yolo_set(tmp_path), "labels/train/c.txt", files=files))
    assert (contents(dataset), kinds(dataset)) == (BOTH, ["unreadable_image"])


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_boxes_for_the_stored_pixels_turn_with_the_image(tmp_path, suffix):
    image(tmp_path / f"a.{suffix}", exif=exif(6))
    write(tmp_path / "a.xml", voc_text([("dog", (0, 0, 10, 5))]))
    assert contents(inspected(tmp_path))["train"] == {f"a.{suffix}": [("dog", (15, 0, 20, 10))]}


@pytest.mark.parametrize(
    ("paths", "files", "message"),
    [
        ("pics/a.jpg first/a.xml second/a.xml", {}, "could each label"),
        ("pics/a.jpg masks/a.png saved/a.xml", {}, "could label"),
        ("train/a.jpg", {"train/_annotations.txt": "a.jpg 10,5,30,15,1"}, "Keras YOLO list"),
        ("", {"train.zip": "x", "val.zip": "x"}, r"holds archives \(train.zip, val.zip\)"),
        (TWINS, {"data.yaml": "train:images/train\nnames:[cat,dog]"}, "colon and then a space"),
        (TWINS, {"data.yaml": "```yaml\nnames: [cat, dog]\n```"}, "Remove the ``` lines"),
        ("a.jpg", {"a.xml": voc_text(extra="<bndbox/>")}, "more than one <bndbox>"),
    ],
)
def test_what_is_ambiguous_or_foreign_is_named(tmp_path, paths, files, message):
    with pytest.raises(InputError, match=message):
        opened(lay_out(tmp_path, *paths.split(), files=files), splits=["train"])


def test_a_voc_year_without_lists_is_reported(tmp_path):
    for year in ("VOC2007", "VOC2012"):
        lay_out(tmp_path / year, "JPEGImages/a.jpg", "JPEGImages/b.jpg", "Annotations/a.xml", "Annotations/b.xml")
    lay_out(tmp_path / "VOC2007/ImageSets/Main", files={"train.txt": "a\n", "val.txt": "b\n"})
    assert [(p.kind, p.file) for p in opened(tmp_path).problems] == [("unused_file", str(tmp_path / "VOC2012"))]


@pytest.mark.parametrize(("text", "doubtful"), [("cat\ndog\n\nfox\n", True), ("\ncat\n\ndog\n\nfox\n\n", False)])
def test_a_gap_in_classes_txt_is_reported(tmp_path, text, doubtful):
    dataset = opened(lay_out(tmp_path, "val/a.jpg", "val/a.txt", files={"val/classes.txt": text}))
    assert (dataset.names, "odd_class" in kinds(dataset)) == (["cat", "dog", "fox"], doubtful)
