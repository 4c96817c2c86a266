import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mindyolo.cli.check import main
from mindyolo.errors import InputError
from tests.data.datasets.making import ROW, lay_out, voc_text, write, yolo_set

THIN = "1 0.5 0.5 0.001 0.5"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return yolo_set(tmp_path / "pets", train="ac")


def report():
    return json.loads(Path("out.json").read_text("utf-8"))


def test_the_command_reports_without_mindspore_even_in_an_ascii_locale(root):
    files = {
        "t.txt": "images/图/a.jpg\nimages/图/猫.jpg",
        "data.yaml": "train: t.txt\nval: images/val\nnames: [cat, 狗]",
    }
    lay_out(root, "images/图/a.jpg", "images/图/猫.jpg", "labels/图/a.txt", "labels/图/猫.txt", files=files)
    command = [sys.executable, "-X", "importtime", "-m", "mindyolo", "check", "pets", "--json", "out.json"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    environment |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr[-2000:]
    assert "cv2" in result.stderr
    assert "mindspore" not in result.stderr
    summary = report()
    assert (summary["format"], summary["names"], summary["problems"]) == ("yolo", ["cat", "狗"], [])
    figures = {key: (of["images"], of["boxes"], of["classes"]) for key, of in summary["splits"].items()}
    assert figures == {"train": (2, 2, {"cat": 0, "狗": 2}), "val": (1, 1, {"cat": 0, "狗": 1})}
    assert Path("runs_check/pets.jpg").is_file()


def test_every_error_is_listed_before_the_command_fails(root, capsys):
    write(root / "labels/train/a.txt", ROW + "1 20 10 20 10")
    write(root / "labels/val/b.txt", "5 0.5 0.5 0.5 0.5")
    with pytest.raises(InputError, match=r"A run would stop.*a\.txt, line 2"):
        main(["pets", "--json", "out.json"])
    found = [(Path(each["file"]).name, each["line"], each["severity"]) for each in report()["problems"]]
    assert found == [("a.txt", 2, "error"), ("b.txt", 1, "error")]
    assert f"{root}/labels/val/b.txt, line 1: class 5" in capsys.readouterr().out


def test_names_are_shown_as_text(root, capsys):
    write(root / "data.yaml", 'train: images/train\nval: images/val\nnames: ["[red]猫[/x] :cat:", "a\\e[2J"]')
    lay_out(root, os.fsdecode(b"images/train/\xc3\xa8\xff.jpg"))
    main(["--data", "pets/data.yaml", "--json", "out.json"])
    shown = capsys.readouterr().out
    assert "[red]猫[/x] :cat:" in shown
    assert "\x1b" not in shown
    assert os.path.exists(report()["notes"][0]["file"])


def test_nothing_is_written_into_the_dataset_even_from_inside_it(root, monkeypatch, capsys):
    monkeypatch.chdir(root)
    before = set(root.rglob("*"))
    main(["."])
    assert set(root.rglob("*")) == before
    assert Path(capsys.readouterr().out.split("Labelled samples: ")[1].splitlines()[0]).is_file()


def test_a_config_gives_the_anchors_and_the_dataset(root, capsys):
    main(["pets", "--img_size", "320", "--json", "out.json"])
    assert (report()["img_size"], report()["anchor_fit"]["matched_share"]) == (320, 1)
    anchors = [[1, 1, 2, 2, 3, 3]] * 3
    write(Path("my.yaml"), f"__BASE__: [yolov5n.yaml]\nnetwork: {{anchors: {anchors}}}\ndata: {{path: pets}}")
    main(["--config", "my.yaml", "--json", "out.json"])
    assert report()["anchor_fit"]["matched_share"] == 0
    assert "cannot be learned" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("argv", "message"),
    [([], "Give one dataset"), (["pest"], "Did you mean 'pets'"), (["pets", "--json", "pets"], "cannot be written")],
)
def test_bad_arguments(root, argv, message):
    with pytest.raises(InputError, match=message):
        main(argv)


def test_class_names_in_a_guessed_encoding_are_shown_with_advice(root, capsys):
    write(root / "data.yaml", "train: images/train\nval: images/val\nnames: [Größe, Tür]".encode("cp1252"))
    main(["pets", "--json", "out.json"])
    assert "The class names were read as: Größe, Tür. Save the file as UTF-8." in capsys.readouterr().out
    assert report()["counts"] == {"guessed_names": 1}


def test_the_flags_that_messages_recommend_are_accepted(root, capsys):
    main(["--data.train_set", "pets/images/train", "--data.val_set.night=pets/images/val", "--json", "out.json"])
    assert (list(report()["splits"]), report()["names"]) == (["train", "val/night"], ["cat", "dog"])
    write(root / "labels/val/b.txt", ROW.strip() + " 90")
    main(["pets"])
    assert "--data.yolo_columns degrees" in capsys.readouterr().out
    main(["--data.yolo_columns", "degrees", "pets", "--data.max_unusable", "0.5", "--data.names", "dog,cat"])
    assert capsys.readouterr().out.endswith("No problems.\n")
    with pytest.raises(InputError, match=r"data\.format"):
        main(["pets", "--data.fromat", "yolo"])


@pytest.mark.parametrize(
    "files", [{"labels/val/b.txt": ROW.strip() + " 0"}, {"images/val/b.xml": voc_text()}, {"labels/val/b.txt": THIN}]
)
def test_no_problems_is_not_said_if_anything_is_left_out(root, capsys, files):
    lay_out(root, files=files)
    main(["pets"])
    assert capsys.readouterr().out.endswith("No errors.\n")
