"""Class names in each kind of file, saved in encodings other than UTF-8."""

import json

import pytest

from mindyolo.config.load import load_config
from mindyolo.data.datasets import cache, open_dataset
from mindyolo.errors import InputError
from tests.data.datasets.making import BOX, coco_content, inspected, lay_out, opened, voc_text, write, yolo_set

ADVICE = "Save the file as UTF-8."
SPLITS = "train: images/train\nval: images/val\n"


def without_data_yaml(root):
    (yolo_set(root) / "data.yaml").unlink()
    return root


def classes_txt(root, names, encoding):
    write(without_data_yaml(root) / "classes.txt", "\r\n".join(names).encode(encoding))
    return {"path": root}


def darknet(root, names, encoding):
    write(without_data_yaml(root) / "obj.names", "\n".join(names).encode(encoding))
    write(root / "obj.data", "classes = 2\ntrain = images/train\nvalid = images/val\nnames = obj.names\n")
    return {"path": root}


def data_yaml(root, names, encoding):
    write(yolo_set(root) / "data.yaml", f"{SPLITS}names: [{', '.join(names)}]\n".encode(encoding))
    return {"path": root}


def data_yaml_as_a_split(root, names, encoding):
    data_yaml(root, names, encoding)
    return {"train_set": str(root / "data.yaml"), "val_set": str(root / "data.yaml")}


def data_yaml_near_the_labels(root, names, encoding):
    data_yaml(root, names, encoding)
    return {"train_set": str(root / "images/train"), "val_set": str(root / "images/val")}


def voc(root, names, encoding):
    for split in ("train", "val"):
        for number, name in enumerate(names):
            files = {f"{split}/{number}.xml": voc_text([(name, BOX)]).encode(encoding)}
            lay_out(root, f"{split}/{number}.jpg", files=files)
    return {"path": root}


def coco(root, names, encoding):
    content = coco_content({"a.jpg": [(names[0], BOX)]}, {names[0]: 1, names[1]: 2})
    text = json.dumps(content, ensure_ascii=False)
    for split in ("train", "val"):
        lay_out(root, f"{split}/a.jpg", files={f"annotations/{split}.json": text.encode(encoding)})
    return {"path": root}


LAYOUTS = [classes_txt, darknet, data_yaml, data_yaml_as_a_split, data_yaml_near_the_labels, voc, coco]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("encoding", "names", "guessed"),
    [
        ("cp1252", ["Größe", "Tür"], True),
        ("gbk", ["安全帽", "车"], True),
        ("utf-16-be", ["安全帽", "车"], True),
        ("utf-16", ["Größe", "车"], False),
    ],
)
def test_names_are_read_and_a_guess_is_shown_on_every_run(
    tmp_path, caplog, monkeypatch, layout, encoding, names, guessed
):
    keys = layout(tmp_path, names, encoding)
    for _ in range(2):
        caplog.clear()
        assert opened(**keys).names == names
        assert (f"read as: {', '.join(names)}. {ADVICE}" in caplog.text) == guessed
        assert ("UTF-8" in caplog.text) == guessed
        monkeypatch.setattr(cache, "build_index", None)  # from here on, only the cache can answer
    assert any(problem.kind == "guessed_names" for problem in inspected(**keys).problems) == guessed


@pytest.mark.parametrize("layout", LAYOUTS)
def test_shift_jis_names_are_shown_as_they_were_read(tmp_path, caplog, layout):
    dataset = opened(**layout(tmp_path, ["ヘルメット", "自動車"], "shift_jis"))
    assert len(dataset.names) == 2
    assert all(name in caplog.text for name in dataset.names)
    assert ADVICE in caplog.text


@pytest.mark.parametrize(
    ("declared", "encoding", "name"),
    [("Shift_JIS", "shift_jis", "自動車"), ("windows-1251", "cp1251", "кошка"), ("ISO-8859-1", "cp1252", "œuf")],
)
def test_the_encoding_that_an_xml_file_declares_is_used(tmp_path, declared, encoding, name):
    text = f'<?xml version="1.0" encoding="{declared}"?>{voc_text([(name, BOX)])}'
    lay_out(tmp_path, "val/a.jpg", files={"val/a.xml": text.encode(encoding)})
    assert opened(tmp_path).names == [name]


@pytest.mark.parametrize(
    "settings", ["data:\n  path: {}\n  names: [Größe, Tür]", "data.path: {}\ndata.names: [Größe, Tür]"]
)
def test_names_in_a_config_file_are_shown(tmp_path, caplog, settings):
    text = "__BASE__: [yolov5n]\n" + settings.format(without_data_yaml(tmp_path / "pets"))
    config = load_config(write(tmp_path / "my.yaml", text.encode("cp1252")))
    assert open_dataset(config.data).names == ["Größe", "Tür"]
    assert f"read as: Größe, Tür. {ADVICE}" in caplog.text


def test_a_guess_is_shown_when_it_may_be_the_cause_of_an_error(tmp_path, caplog):
    keys = classes_txt(tmp_path, ["ヘルメット", "自動車"], "shift_jis")
    with pytest.raises(InputError, match=r"is not among data\.names"):
        opened(names=["ヘルメット", "自動車"], **keys)
    assert ADVICE in caplog.text


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_encoding_can_be_named(tmp_path, layout):
    samples = {
        "cp932": ["ヘルメット", "自動車"],
        "big5": ["安全帽", "汽車"],
        "cp949": ["사람", "자동차"],
        "cp1251": ["каска", "шлем"],
    }
    for encoding, names in samples.items():
        keys = layout(tmp_path / encoding, names, encoding)
        assert f"{encoding} (" in str(inspected(**keys).problems[0])
        dataset = inspected(encoding=encoding, **keys)
        assert (dataset.names, dataset.problems) == (names, [])
