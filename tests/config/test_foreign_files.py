"""Other tools' config files: upstream's saved cfg.yaml is read, and the others are named."""

import re
from pathlib import Path

import numpy as np
import pytest
import yaml

from mindyolo.config.load import load_config, plain_settings
from mindyolo.config.run_paths import state_folder
from mindyolo.errors import InputError

ROWS = "backbone:\n  - [-1, 1, Conv, [16, 3, 2]]\n  - [-1, 1, {}, [16]]\nhead:\n  - [[1], 1, Detect, [nc]]"


def error_of(path, text):
    path.write_text(text)
    with pytest.raises(InputError) as caught:
        load_config(path)
    assert "command line" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "layer", "family"),
    [
        ("a.yaml", "C2f", "yolov8"),
        ("a.yaml", "C3k2", "yolov11"),
        ("a.yaml", "C3", "yolov5"),
        ("yolov10.yaml", "C2f", "yolov10"),
    ],
)
def test_a_model_file_of_ultralytics_leads_to_its_familys_recipe(name, layer, family, tmp_path):
    message = error_of(tmp_path / name, "nc: 2\n" + ROWS.format(layer))
    assert "is an Ultralytics or YOLOv5 model file" in message
    assert load_config(re.search(r"--config ([\w-]+)", message)[1]).network.model_name == family


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("data.yaml", "path: pets\nval: images/val\nnc: 2", "describes a dataset. Give it as --data"),
        ("train.json", '{"images": [], "annotations": []}', "it is a COCO JSON file"),
        ("args.yaml", "task: detect\nmode: train\nmodel: yolov8n.pt\nimgsz: 640", "settings of an Ultralytics"),
        ("opt.yaml", "weights: yolov5s.pt\nhyp: {lr0: 0.01}\nimgsz: 640", "or YOLOv5 run"),
        ("hyp.yaml", "lr0: 0.01\nlrf: 0.1\nmosaic: 1.0", "hyperparameter file"),
        ("yolov3.cfg", "[net]\nbatch=64\n\n[convolutional]\nsize=3", "Darknet model file"),
        ("exp.py", "class Exp:\n    depth = 0.33", "is a Python file"),
        ("train.txt", "images/a.jpg\nimages/b.jpg", "is not a config"),
        ("part.yaml", "epochs: 3", "part.yaml: the key 'network' is missing"),
    ],
)
def test_another_kind_of_file_is_named(name, text, message, tmp_path):
    assert message in error_of(tmp_path / name, text)


class Config(dict):
    """PyYAML dumps a subclass of dict with a tag that names the class."""

    def __init__(self, values):
        super().__init__(values)
        self.__dict__.update(values)


def saved_by_upstream(**changes):
    """A recipe's values, with the kind of keys that a run adds."""
    recipe = load_config("yolov8n", {"data": {"train_set": "t.txt", "val_set": "v.txt", "names": ["no", "007"]}})
    ours = plain_settings(recipe)
    values = {key: ours[key] for key in ("img_size", "per_batch_size", "iou_thres", "network", "loss", "data")}
    values["optimizer"] = ours["optimizer"] | {"epochs": 3, "nbs": 64, "accumulate": 2, "total_batch_size": 32}
    values = {key: Config(value) if isinstance(value, dict) else value for key, value in values.items()}
    values |= {"config": "./configs/yolov8/pets.yaml", "epochs": 3, "rank": 0, "rank_size": 2, "total_batch_size": 32}
    values |= {"save_dir": "runs/2025.01.02-03.04.05", "ckpt_save_dir": "weights", "sync_lock_dir": "locks"}
    values |= {"auto_accumulate": True, "accumulate": np.float64(2), "freeze": (0, 1)}
    text = yaml.dump(values | changes, sort_keys=False)
    return text.replace(f"{__name__}.Config", "mindyolo.utils.config.Config"), recipe


def test_the_config_that_an_upstream_run_saved_repeats_that_run(tmp_path):
    text, recipe = saved_by_upstream()
    assert "!!python/object/new:mindyolo" in text and "!!python/object/apply:numpy" in text
    (tmp_path / "cfg.yaml").write_text(text)
    config = load_config(tmp_path / "cfg.yaml")
    for section in ("network", "loss", "optimizer", "data"):
        assert plain_settings(config)[section] == plain_settings(recipe)[section]
    assert (config.epochs, config.freeze, config.auto_accumulate, config.auto_keys) == (3, [0, 1], True, [])
    assert (config.recipe_name, config.save_dir) == ("pets", "./runs")
    with pytest.raises(InputError, match=r"a run of upstream MindYOLO.* --config .*cfg\.yaml"):
        state_folder(str(tmp_path))


def test_an_upstream_runs_config_that_cannot_be_used_asks_for_the_original(tmp_path):
    text, _ = saved_by_upstream(own_key=1)
    assert "Give the config that the run was started with" in error_of(tmp_path / "cfg.yaml", text)
    text = "data: !!python/object/new:mindyolo.utils.config.Config\n  dictitems: {nc: 1}"
    assert "Give the config that the run was started with" in error_of(tmp_path / "cfg.yaml", text)


def test_nothing_in_an_upstream_runs_config_is_called(tmp_path):
    text, _ = saved_by_upstream()
    error_of(tmp_path / "cfg.yaml", f"{text}seed: !!python/object/apply:os.mkdir [{tmp_path / 'made'}]")
    assert not (tmp_path / "made").exists()


def test_a_path_that_looks_like_a_number_keeps_its_spelling(tmp_path):
    text = "__BASE__: yolov5n\nweight: 1e3\nseed: 010\ndata: {dataset_dir: 2024.10, train_set: [007], val_set: {a: 01}}"
    (tmp_path / "a.yaml").write_text(text + "\nhooks: [{name: 'a.py:B', weight: 0.50}]")
    config = load_config(tmp_path / "a.yaml")
    assert (config.weight, config.seed, config.hooks[0].model_extra) == ("1e3", 10, {"weight": 0.5})
    assert (config.data.dataset_dir, config.data.train_set, config.data.val_set) == ("2024.10", ["007"], {"a": "01"})
    (tmp_path / "a.yaml").write_text("__BASE__: yolov5n\ndata: 2024")
    assert load_config(tmp_path / "a.yaml").data.path == "2024"


def test_a_path_object_is_taken_at_any_depth():
    config = load_config("yolov5n", {"data": {"val_set": {"night": [Path("a")]}}, "plugins": [Path("b.py")]})
    assert (config.data.val_set, config.plugins) == ({"night": ["a"]}, ["b.py"])
