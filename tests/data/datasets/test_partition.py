import logging
import shutil

import pytest

from mindyolo.errors import InputError
from tests.data.datasets.making import BOX, ROW, image, inspected, lay_out, objects, opened, write, yolo_set


def part(root, key):
    return set(objects(opened(root, splits=[key]).splits[key]))


def test_the_hold_out_is_the_same_however_it_is_asked_for(tmp_path, caplog):
    yolo_set(tmp_path / "a", train=range(60), val=())
    with caplog.at_level(logging.WARNING):
        train = part(tmp_path / "a", "train")
    assert "held out" in caplog.text
    val = part(tmp_path / "a", "val")
    assert not train & val
    assert len(train | val) == 60
    assert [set(objects(split)) for split in opened(tmp_path / "a").splits.values()] == [train, val]
    assert len(inspected(tmp_path / "a").splits["train"]) == 60

    shutil.move(tmp_path / "a", tmp_path / "b")
    yolo_set(tmp_path / "b", train=range(60, 90), val=())
    assert not part(tmp_path / "b", "val") & train
    assert part(tmp_path / "b", "val") >= val


def test_the_hold_out_rule_never_changes(tmp_path):
    """Weights that exist were trained by it. These are the numbers whose SHA-256, as text, starts below 0x1999."""
    yolo_set(tmp_path, train=range(50), val=())
    assert part(tmp_path, "val") == {"9.jpg", "39.jpg", "49.jpg"}


def test_held_out_images_keep_their_own_labels(tmp_path):
    for number in range(1, 11):
        image(tmp_path / f"{number}.jpg")
        write(tmp_path / f"{number}.txt", f"0 0 0 {number / 10} 0 0 1\n" + ROW * (number % 2))
    for split in opened(tmp_path).splits.values():
        for at, (name, found) in enumerate(objects(split).items()):
            number = int(name.removesuffix(".jpg"))
            assert found == [("0", (0, 0, 4 * number, 20))] + [("1", BOX)] * (number % 2)
            assert split.polygons(split.starts[at])[0][1, 0] == pytest.approx(4 * number)
            assert split.image_id(at) == name


def test_roboflows_copies_of_a_photo_stay_together(tmp_path):
    yolo_set(tmp_path, train=[f"{photo}_jpg.rf.{copy}f" for photo in range(12) for copy in range(3)], val=())
    train, val = ({name.split("_")[0] for name in part(tmp_path, key)} for key in ("train", "val"))
    assert val
    assert not train & val


def test_two_images_can_be_divided_and_one_cannot(tmp_path):
    yolo_set(tmp_path, val=())
    assert part(tmp_path, "train") == {"a.jpg"}
    with pytest.raises(InputError, match="too few labelled images"):
        part(tmp_path, "val")
    yolo_set(tmp_path, train=["b"], val=())
    assert (len(part(tmp_path, "train")), len(part(tmp_path, "val"))) == (1, 1)


def test_a_copy_in_another_split_is_found_by_content(tmp_path):
    lay_out(tmp_path, "train/a.txt", "val/copy.txt", "val/near.txt", "val/a.txt", "val/a.bmp")
    data = image(tmp_path / "train/a.bmp", (100, 100)).read_bytes()
    write(tmp_path / "val/copy.bmp", data)
    write(tmp_path / "val/near.bmp", data[:5000] + bytes([data[5000] ^ 1]) + data[5001:])  # between the sampled parts
    evaluated = opened(tmp_path, splits=["val"], weights=["cat", "dog"])
    assert [(each.kind, each.file) for each in evaluated.problems] == [("overlap", str(tmp_path / "val/copy.bmp"))]


def test_an_evaluation_says_so_when_it_does_not_search_a_large_training_split(tmp_path):
    write(yolo_set(tmp_path) / "train.txt", "./images/val/b.jpg\n" * 50_000)
    dataset = opened(tmp_path, train_set=str(tmp_path / "train.txt"), splits=["val"], weights=["cat", "dog"])
    assert [problem.kind for problem in dataset.problems] == ["unchecked"]


def test_a_copy_that_the_hold_out_separates_from_its_original_is_found(tmp_path):
    yolo_set(tmp_path, train="ab", val=())
    shutil.copy(tmp_path / "images/train/a.jpg", tmp_path / "images/train/b.jpg")
    assert [problem.kind for problem in opened(tmp_path).problems] == ["held_out", "overlap"]


def test_validating_on_the_training_images_is_allowed_and_said(tmp_path, caplog):
    folder = str(yolo_set(tmp_path, train="abc") / "images/train")
    assert len(opened(train_set=folder, val_set=folder).splits["train"]) == 3
    assert "3 images that are also in another split" in caplog.text
