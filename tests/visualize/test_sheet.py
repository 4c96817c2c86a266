import io

import numpy as np
import pytest
from PIL import Image

from mindyolo.visualize import fonts
from mindyolo.visualize.annotator import CAPTION, GAP, Annotator, class_colour
from mindyolo.visualize.dataset_samples import choose_samples, draw_samples
from tests.data.datasets.making import opened, write, yolo_set


def test_a_box_is_drawn_where_it_lies(tmp_path):
    yolo_set(tmp_path)
    Image.new("RGB", (40, 20), (0, 0, 255)).save(tmp_path / "images/train/a.jpg")
    sheet = np.asarray(Image.open(io.BytesIO(draw_samples(opened(tmp_path), Annotator(["cat", "dog"]))))).astype(int)
    tile = sheet[CAPTION:, GAP:]  # ten times the image, so the box is (100, 50, 300, 150)
    for x, y in ((100, 100), (299, 100), (200, 50), (200, 149)):
        np.testing.assert_allclose(tile[y, x], class_colour(1), atol=30)
    for x, y in ((90, 100), (200, 100), (310, 100), (200, 160)):
        np.testing.assert_allclose(tile[y, x], (0, 0, 255), atol=30)


def test_the_rarest_class_is_among_the_samples(tmp_path):
    write(yolo_set(tmp_path, train=range(10, 40)) / "labels/train/13.txt", "0 0.5 0.5 0.5 0.5")
    chosen = choose_samples(opened(tmp_path).splits["train"], 4)
    assert 3 in chosen
    assert len(set(chosen)) == 4


def test_a_name_that_no_font_has_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(fonts, "system_fonts", list)
    write(yolo_set(tmp_path) / "data.yaml", "val: images/val\nnames: [cat, 狗]")
    dataset = opened(tmp_path)
    assert draw_samples(dataset, annotator := Annotator(dataset.names))
    assert annotator.undrawn == ["狗"]


def test_an_installed_font_is_used_only_for_what_it_has(monkeypatch):
    dejavu = [file for file in fonts.system_fonts() if file.name == "DejaVuSans.ttf"]
    if not dejavu:
        pytest.skip("DejaVu Sans is not installed")
    monkeypatch.setattr(fonts, "system_fonts", lambda: dejavu)
    assert fonts.Fonts(13).find("кошка 1").getname()[0] == "DejaVu Sans"
    assert fonts.Fonts(13).find("кошка 猫") is None
