"""Every layout here holds the same data: a.jpg for training and b.jpg for validation, each with one dog."""

import os
import shutil

import pytest

from mindyolo.errors import InputError
from tests.data.datasets.making import (
    BOX,
    coco_content,
    coco_text,
    contents,
    inspected,
    kinds,
    lay_out,
    opened,
    voc_text,
    write,
    yolo_set,
)

DOG = [("dog", BOX)]
EXPECTED = {"train": {"a.jpg": DOG}, "val": {"b.jpg": DOG}}
NAMES = "cat\ndog\n"
TWINS = "images/train/a.jpg labels/train/a.txt images/val/b.jpg labels/val/b.txt"
ROBOFLOW = "train/images/a.jpg train/labels/a.txt valid/images/b.jpg valid/labels/b.txt"
VOC = "JPEGImages/a.jpg JPEGImages/b.jpg Annotations/a.xml Annotations/b.xml"


def yaml(train, val, more=""):
    return {"data.yaml": f"train: {train}\nval: {val}\nnames: [cat, dog]\n{more}"}


def lists(train, val):
    return {"train.txt": train, "val.txt": val, "classes.txt": NAMES}


LAYOUTS = {
    "twin folders": (TWINS, {"classes.txt": NAMES}),
    "twins within splits": (ROBOFLOW, {"obj.names": NAMES}),
    "side by side": ("train/a.jpg train/a.txt validation/b.jpg validation/b.txt", {"classes.txt": NAMES}),
    "labelImg": (TWINS, {"labels/train/classes.txt": NAMES, "labels/val/classes.txt": NAMES}),
    "one label folder": ("images/train/a.jpg images/val/b.jpg labels/a.txt labels/b.txt", {"x.names": NAMES}),
    "named twins": ("train_images/a.jpg train_labels/a.txt val_images/b.jpg val_labels/b.txt", {"x.names": NAMES}),
    "labels of bare splits": ("train/a.jpg val/b.jpg labels/train/a.txt labels/val/b.txt", {"x.names": NAMES}),
    "val and valid": ("images/train/a.jpg labels/train/a.txt images/val/b.jpg labels/valid/b.txt", {"x.names": NAMES}),
    "upper case": ("Images/Train/a.jpg LABELS/train/A.TXT Images/VAL/b.jpg LABELS/val/b.txt", {"Classes.txt": NAMES}),
    "double suffix": ("train/a.jpg train/a.jpg.txt val/b.jpg val/b.jpg.txt", {"x.names": NAMES}),
    "chinese": ("训练集/图片/a.jpg 训练集/标签/a.txt 验证集/图片/b.jpg 验证集/标签/b.txt", {"x.names": NAMES}),
    "numbered names": (TWINS, {"classes.txt": "# animals\n0 cat\n\n1 dog"}),
    "roboflow": (ROBOFLOW, yaml("../train/images", "../valid/images")),
    "roboflow darknet": (
        "train/a.jpg train/a.txt valid/b.jpg valid/b.txt",
        {"train/_darknet.labels": NAMES, "valid/_darknet.labels": NAMES, "README.roboflow.txt": "Hello"},
    ),
    "yaml names only": (TWINS, {"dataset.yaml": "names:\n  0: cat\n  1: dog\n"}),
    "yaml stale path": (TWINS, yaml("images/train", "images/val", "path: ../datasets/pets")),
    "yaml stale absolute": (ROBOFLOW, yaml("/content/pets/train/images", "/content/pets/valid/images")),
    "yaml windows": (TWINS, yaml(r"D:\pets\images\train", r"D:\pets\images\val")),
    "yaml split folders": (ROBOFLOW, yaml("train", "val/")),
    "yaml lists": (TWINS, yaml("[t.txt]", "[images/val/b.jpg]") | {"t.txt": "./images/train/a.jpg"}),
    "yaml among others": (TWINS, {"pets.yml": yaml("images/train", "images/val")["data.yaml"], "hyp.yaml": "lr: ["}),
    "lists": (TWINS, lists("./images/train/a.jpg\n", "images/val/b.jpg")),
    "stale lists": (TWINS, lists("/home/kim/pets/images/train/a.jpg\n", "data/custom/images/val/b.jpg\n")),
    "windows lists": (TWINS, lists('"C:\\My pets\\Images\\train\\A.JPG"\r\n', "# note\n\n.\\images\\val\\b.jpg\r\n")),
    "a list and a folder": (TWINS, {"train.txt": "images/train/a.jpg", "classes.txt": NAMES}),
    "yaml in a subfolder": (TWINS, {"config/pets.yaml": yaml("images/train", "images/val")["data.yaml"]}),
    "bare lists": (TWINS, lists("a.jpg", "b")),
    "darknet": (
        "obj_train_data/a.jpg obj_train_data/a.txt obj_valid_data/b.jpg obj_valid_data/b.txt",
        {
            "obj.data": "classes = 2\ntrain = data/t.txt\nvalid = data/v.txt\nnames = data/obj.names\n",
            "t.txt": "data/obj_train_data/a.jpg",
            "v.txt": "data/obj_valid_data/b.jpg",
            "obj.names": NAMES,
        },
    ),
    "voc": (VOC, {"ImageSets/Main/train.txt": "a", "ImageSets/Main/val.txt": "b", "ImageSets/Main/dog_val.txt": "a 1"}),
    "voc trainval": (VOC, {"ImageSets/Main/trainval.txt": "a\nb\n", "ImageSets/Main/val.txt": "b\n"}),
    "voc lower case": (VOC.lower(), {"imagesets/main/Train.txt": "a", "imagesets/main/Validation.txt": "b.jpg"}),
    "voc paddle": (VOC, {"train.txt": "./JPEGImages/a.jpg ./Annotations/a.xml", "valid.txt": "JPEGImages/b.jpg x"}),
    "voc side by side": ("train/a.jpg train/a.xml valid/b.jpg valid/b.XML", {}),
    "voc renamed xml": (
        "train/images/a.jpg val/images/b.jpg val/annotations/b.xml",
        {"train/annotations/17.xml": voc_text(filename="C:\\x\\a.jpg")},
    ),
    "coco official": (
        "train2017/a.jpg val2017/b.jpg",
        {
            "annotations/instances_train2017.json": coco_text("a.jpg"),
            "annotations/instances_val2017.json": coco_text("b.jpg"),
            "annotations/person_keypoints_val2017.json": coco_text("b.jpg"),
            "annotations/captions_train2017.json": '{"images": [], "annotations": []}',
            "annotations/image_info_unlabeled2017.json": '{"images": [{"file_name": "c.jpg"}]}',
        },
    ),
    "coco roboflow": (
        "train/a.jpg valid/b.jpg",
        {"train/_annotations.coco.json": coco_text("a.jpg"), "valid/_annotations.coco.json": coco_text("b.jpg")},
    ),
    "coco cvat": (
        "images/Train/a.jpg images/Validation/b.jpg",
        {
            "annotations/instances_Train.json": coco_text("a.jpg"),
            "annotations/instances_Validation.json": coco_text("b.jpg"),
        },
    ),
    "coco label studio": (
        "train/images/a.jpg val/images/b.jpg",
        {"train/result.json": coco_text("images\\3/a.jpg"), "val/result.json": coco_text("/data/upload/3/%62.jpg")},
    ),
    "coco one image folder": (
        "photos/a.jpg photos/b.jpg",
        {"train.json": coco_text("a.jpg"), "val.json": coco_text("b.png"), "notes.json": '{"categories": []}'},
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_is_read_as_it_lies(tmp_path, name):
    paths, files = LAYOUTS[name]
    lay_out(tmp_path / "my download" / "pets_test", *paths.split(), files=files)
    for given in (tmp_path / "my download" / "pets_test", tmp_path / "my download"):
        dataset = opened(given)
        assert contents(dataset) == EXPECTED
        assert dataset.problems == []


def test_litter_and_runs_are_not_data(tmp_path):
    yolo_set(tmp_path).joinpath("data.yaml").rename(tmp_path / ".data.yaml")
    litter = {"images/train/._a.jpg": "x", "labels/train/._a.txt": b"\0\5", "__MACOSX/train/a.jpg": "x"}
    lay_out(tmp_path, "runs/predict/c.jpg", "runs/predict/c.txt", files=litter | {"classes.txt": NAMES})
    lay_out(tmp_path, "images/train/.ipynb_checkpoints/a-checkpoint.jpg")
    os.symlink(tmp_path, tmp_path / "images" / "train" / "loop")
    dataset = opened(tmp_path)
    assert (contents(dataset), dataset.problems) == (EXPECTED, [])


@pytest.mark.parametrize("stem", ["小狗", "Screen Shot 2020-01-02 at 10.00.00 AM", "0001"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_image_sets_may_name_any_stem(tmp_path, stem, encoding):
    files = {"ImageSets/Main/val.txt": f"{stem}\r\n".encode(encoding)}
    lay_out(tmp_path, *VOC.split(), f"JPEGImages/{stem}.JPG", f"Annotations/{stem}.xml", files=files)
    assert contents(opened(tmp_path)) == {"val": {f"{stem}.JPG": DOG}}


def test_masks_are_not_images(tmp_path):
    lay_out(tmp_path, *VOC.split(), "SegmentationClass/a.png", "SegmentationClass/b.png", "shots/a.jpg", "shots/b.jpg")
    dataset = inspected(tmp_path)
    assert contents(dataset) == {"train": {"a.jpg": DOG, "b.jpg": DOG}}
    assert [problem.file for problem in dataset.problems if problem.severity != "note"] == [str(tmp_path / "shots")]


def test_a_parent_called_images_does_not_hide_the_labels(tmp_path):
    root = yolo_set(tmp_path / "images" / "pets")
    (tmp_path / "labels").mkdir()
    assert contents(opened(root)) == EXPECTED


def test_linked_folders_keep_their_twins(tmp_path):
    root = yolo_set(tmp_path / "pets")
    shutil.move(root / "images" / "train", tmp_path / "elsewhere")
    os.symlink(tmp_path / "elsewhere", root / "images" / "train")
    assert contents(opened(root)) == EXPECTED


def test_folders_that_all_link_to_each_other_do_not_hang_the_search(tmp_path):
    yolo_set(tmp_path)
    for first in range(10):
        (tmp_path / f"x{first}").mkdir()
        for second in range(10):
            os.symlink(f"../x{second}", tmp_path / f"x{first}" / f"to{second}")
    assert contents(opened(tmp_path)) == EXPECTED


def test_roboflow_paths_prefer_the_folders_beside_the_yaml(tmp_path):
    lay_out(tmp_path / "pets", *ROBOFLOW.split(), files=yaml("../train/images", "../valid/images"))
    lay_out(tmp_path, "train/images/other.jpg", "train/labels/other.txt")
    dataset = opened(tmp_path / "pets" / "data.yaml")
    assert (contents(dataset), kinds(dataset)) == (EXPECTED, ["unused_file"])


def test_a_missing_split_is_not_mistaken_for_another_folder(tmp_path):
    lay_out(tmp_path, "images/a.jpg", "labels/a.txt", files=yaml("images", "/old/valid/images"))
    with pytest.raises(InputError, match="`val` is '/old/valid/images'"):
        opened(tmp_path)
    assert list(opened(tmp_path, splits=["train"]).splits) == ["train"]


def test_missing_coco_images_are_not_replaced_by_namesakes_of_another_split(tmp_path):
    files = {"annotations/train.json": coco_text("1.jpg"), "annotations/val.json": coco_text("1.jpg")}
    with pytest.raises(InputError, match=r"In val.*1 missing"):
        opened(lay_out(tmp_path, "train/1.jpg", files=files))


def test_a_set_with_only_valid_and_test_can_be_evaluated(tmp_path):
    files = yaml("../train/images", "../valid/images", "test: ../test/images")
    lay_out(tmp_path, *ROBOFLOW.replace("train", "test").split(), files=files)
    assert contents(opened(tmp_path, splits=["val"])) == {"val": EXPECTED["val"]}
    assert list(inspected(tmp_path).splits) == ["val", "test"]
    assert not inspected(tmp_path).findings.errors()
    with pytest.raises(InputError, match=r"no train split \(only val and test\)"):
        opened(tmp_path, splits=["train", "val"])


def test_one_split_folder_is_that_split_and_keeps_its_names(tmp_path):
    lay_out(tmp_path, *ROBOFLOW.split(), files=yaml("../train/images", "../valid/images"))
    for given in ("valid", "valid/images"):
        assert contents(opened(tmp_path / given)) == {"val": EXPECTED["val"]}


def test_names_of_an_unrelated_folder_above_are_not_taken(tmp_path):
    write(tmp_path / "classes.txt", "ship\nplane\n")
    assert inspected(lay_out(tmp_path / "pets", "a.jpg", "a.txt")).names == ["0", "1"]


def test_text_beats_xml_only_when_it_has_names(tmp_path):
    lay_out(tmp_path, "images/a.jpg", "labels/a.txt", files={"Annotations/a.xml": voc_text([("fox", BOX)])})
    assert contents(inspected(tmp_path))["train"] == {"a.jpg": [("fox", BOX)]}
    write(tmp_path / "classes.txt", NAMES)
    assert contents(inspected(tmp_path))["train"] == {"a.jpg": DOG}


@pytest.mark.parametrize(
    ("paths", "files", "message"),
    [
        ("", {"notes.txt": "x"}, "holds no images"),
        ("a.jpg", {"train.json": "", "val.json": coco_text("a.jpg")}, "train.json, line 1: not valid JSON"),
        ("a.jpg b.jpg", {}, "2 images but no labels"),
        ("a.jpg", {"a.json": '{"shapes": [], "imagePath": "a.jpg"}'}, "LabelMe"),
        ("images/a.jpg", {"annotations.xml": "<annotations></annotations>"}, "CVAT"),
        ("a.jpg", {"train.json": coco_text("a.jpg"), "train_v2.json": coco_text("a.jpg")}, "Several files.*train_set"),
        ("", {"one/data.yaml": "names: [a]", "two/data.yaml": "names: [b]"}, "more than one dataset"),
        (TWINS, {"a.names": "x\ny", "b.names": "y\nx"}, "different class names"),
        (TWINS, yaml("images/train", "images/val", "nc: 3"), "`nc` is 3, but `names` has 2"),
        (TWINS, yaml("images/trian", "images/val"), "Did you mean 'train'"),
        (TWINS, {"data.yaml": "train: {a: b}\nnames: [a]"}, "must be a path"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, paths, files, message):
    with pytest.raises(InputError, match=message):
        opened(lay_out(tmp_path, *paths.split(), files=files), splits=["train"])


def test_several_sources_of_any_format_make_one_split(tmp_path):
    lay_out(tmp_path / "one", "z.jpg", "z.txt", files={"classes.txt": "fox\ndog"})
    lay_out(tmp_path / "two", "images/y.jpg", files={"result.json": coco_content({"y.jpg": [("cat", BOX)]})})
    lay_out(tmp_path / "three", "JPEGImages/x.jpg", "Annotations/x.xml")
    yolo_set(tmp_path / "four")
    sources = ["one", "two", "three", "four"]
    dataset = opened(dataset_dir=str(tmp_path), train_set=sources, val_set="four")
    train = {"z.jpg": DOG, "y.jpg": [("cat", BOX)], "x.jpg": DOG, "a.jpg": DOG}
    assert contents(dataset) == {"train": train, "val": EXPECTED["val"]}
    assert list(contents(dataset)["train"]) == list(train)
    assert (dataset.names, dataset.format) == (["fox", "dog", "cat"], "yolo+coco+voc")


def test_a_split_key_wins_over_the_path_and_named_sets_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yolo_set(tmp_path / "pets")
    lay_out(tmp_path, "night/n.jpg", "night/n.txt", "day/d.jpg", "day/d.txt")
    dataset = opened("pets", val_set={"night": "night", "day": ["day"]})
    assert list(dataset.splits) == ["train", "val/night", "val/day"]
    assert contents(dataset) == {"train": {"a.jpg": DOG}, "val/night": {"n.jpg": DOG}, "val/day": {"d.jpg": DOG}}


def test_early_keys_name_a_folder_and_a_json(tmp_path):
    lay_out(tmp_path, "x/a.jpg", "y/b.jpg", files={"j/1.json": coco_text("a.jpg"), "j/2.json": coco_text("b.jpg")})
    keys = {"train_img_dir": "x", "train_anno_path": "j/1.json", "val_img_dir": "y", "val_anno_path": "j/2.json"}
    assert contents(opened("./absent", dataset_dir=str(tmp_path), test_anno_path="gone.json", **keys)) == EXPECTED


def test_absent_coco_says_how_to_get_it(tmp_path):
    with pytest.raises(InputError, match=r"does not exist.*train2017\.zip.*--data"):
        opened(tmp_path / "coco", dataset_name="coco")
