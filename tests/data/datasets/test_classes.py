import pytest

from mindyolo.errors import InputError
from tests.data.datasets.making import BOX, coco_content, contents, kinds, lay_out, opened, voc_text, yolo_set


def voc_set(root, **splits):
    files = {f"{key}/{key}.xml": voc_text([(name, BOX) for name in names]) for key, names in splits.items()}
    return lay_out(root, *(f"{key}/{key}.jpg" for key in splits), files=files)


def test_voc_order_is_sorted_over_all_splits_whichever_are_opened(tmp_path):
    voc_set(tmp_path, train=["dog", "Zebra"], val=["dog"], test=["cat"])
    for splits in (["train"], ["val"], ["train", "val"], None):
        assert opened(tmp_path, splits=splits).names == ["Zebra", "cat", "dog"]


def test_unnamed_numbers_count_up_to_the_highest_of_any_split(tmp_path):
    lay_out(tmp_path, "train/a.jpg", "train/a.txt", "val/b.jpg", files={"val/b.txt": "11 0.5 0.5 0.5 0.5"})
    assert opened(tmp_path, splits=["train"]).names == [str(number) for number in range(12)]


def test_unnamed_numbers_take_the_names_of_the_config_and_else_of_the_weights(tmp_path):
    lay_out(tmp_path, "val/b.jpg", "val/b.txt")
    assert contents(opened(tmp_path, weights=["x", "y"]))["val"] == {"b.jpg": [("y", BOX)]}
    dataset = opened(tmp_path, names=["y", "x"], weights=["x", "y"])
    assert (dataset.names, dataset.splits["val"].classes.tolist()) == (["x", "y"], [0])


def test_classes_are_mapped_onto_the_weights_by_name(tmp_path):
    dataset = opened(yolo_set(tmp_path), weights=["dog", "bird", "cat"])
    assert dataset.names == ["dog", "bird", "cat"]
    assert dataset.splits["val"].classes.tolist() == [0]
    with pytest.raises(InputError, match=r"'dog'.*not among the classes of the weights.*Did you mean 'Dog'"):
        opened(tmp_path, weights=["cat", "Dog"])


def test_each_label_folder_is_read_with_its_own_names(tmp_path):
    files = {"train/classes.txt": "cat\ndog", "val/classes.txt": "dog\ncat"}
    dataset = opened(lay_out(tmp_path, "train/a.jpg", "train/a.txt", "val/b.jpg", "val/b.txt", files=files))
    assert contents(dataset) == {"train": {"a.jpg": [("dog", BOX)]}, "val": {"b.jpg": [("cat", BOX)]}}


@pytest.mark.parametrize(
    ("names", "expected"),
    [("[no, 007]", ["no", "007"]), ("{1: dog, 5: cat}", ["dog", "cat"]), ("{'1': b, '0': a}", ["a", "b"])],
)
def test_names_in_a_data_yaml(tmp_path, names, expected):
    lay_out(yolo_set(tmp_path), files={"data.yaml": f"train: images/train\nval: images/val\nnc: '2'\nnames: {names}"})
    assert opened(tmp_path).names == expected


@pytest.mark.parametrize("parent", ["pets", "dog"])
def test_roboflows_parent_category_is_no_class(tmp_path, parent):
    content = coco_content({"a.jpg": [("dog", BOX)]})
    content["categories"] = [{"id": 0, "name": parent, "supercategory": "none"}] + [
        category | {"supercategory": parent} for category in content["categories"]
    ]
    dataset = opened(lay_out(tmp_path, "a.jpg", files={"val.json": content}))
    assert (dataset.names, dataset.splits["val"].category_ids) == (["cat", "dog"], [1, 2])


def test_single_cls_merges_all(tmp_path):
    dataset = opened(voc_set(tmp_path, train=["cat", "dog"], val=["fox"]), single_cls=True, weights=["item"])
    assert dataset.names == ["item"]
    assert [split.classes.tolist() for split in dataset.splits.values()] == [[0, 0], [0]]


def test_a_slip_in_a_voc_name_is_pointed_out(tmp_path):
    dataset = opened(voc_set(tmp_path, train=["helmet", "Dog", "dog"], val=["helmat"]))
    assert kinds(dataset) == ["odd_class", "odd_class"]
    assert "'helmat' is not in train. Did you mean 'helmet'?" in dataset.problems[0].message
    assert "'Dog' and 'dog'" in dataset.problems[1].message


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"nc": 3}, "data.nc is 3, but the dataset has 2"),
        ({"nc": 3, "names": ["cat", "dog"]}, "data.names has 2"),
        ({"names": ["dog", "dog"]}, "'dog' 2 times"),
    ],
)
def test_a_config_that_contradicts_the_classes_is_refused(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        opened(yolo_set(tmp_path), **keys)


def test_config_names_may_be_a_mapping(tmp_path):
    assert opened(yolo_set(tmp_path), names={1: "cat", 0: "dog"}).names == ["dog", "cat"]
