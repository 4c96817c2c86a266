import numpy as np
import pytest

import mindyolo
from mindyolo.checkpoint.weights import load_weights, save_weights
from mindyolo.cli import main

pytestmark = pytest.mark.slow


def test_the_mean_is_a_usable_model_and_incompatible_files_are_named(trained, shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    first = load_weights(trained.weights)
    name = "model.model.1.conv.weight"
    about = {key: first.description[key] for key in ("names", "settings")}
    files = {
        "more": ({name: first.tensors[name] + 0.03}, {}),
        "negated": ({key: -values for key, values in first.tensors.items() if key.endswith(".weight")}, {}),
        "wider": ({name: np.zeros((3, 3), np.float32)}, {}),
        "anchors": ({"model.model.3.anchor_grid": first.tensors["model.model.3.anchor_grid"] * 2}, {}),
        "named": ({}, {"names": ["a", "b", "c"]}),
    }
    for file, (tensors, description) in files.items():
        save_weights(tmp_path / f"{file}.ckpt", first.tensors | tensors, about | description)
    given = ["average", str(trained.weights)]
    assert main([*given, given[1], "more.ckpt"]) == 0
    assert "Warning" not in capsys.readouterr().out
    mean = load_weights(tmp_path / "averaged.ckpt").tensors
    np.testing.assert_allclose(mean.pop(name), first.tensors[name] + 0.01, atol=1e-6)
    np.testing.assert_equal(mean, {key: values for key, values in first.tensors.items() if key != name})
    assert mindyolo.evaluate("averaged.ckpt", data=shapes, ms_jit=False, plots=False).scores["images"] == 7
    assert main([*given, "negated.ckpt", "-o", "poor.ckpt"]) == 0
    assert "very different weights" in capsys.readouterr().out
    for file, message in (("wider", "their tensors"), ("anchors", "their anchors"), ("named", "their classes")):
        assert main([*given, f"{file}.ckpt", "-o", "new.ckpt"]) == 2
        assert message in capsys.readouterr().err
    assert main([*given, "more.ckpt"]) == 2
    assert "does not exist yet" in capsys.readouterr().err
