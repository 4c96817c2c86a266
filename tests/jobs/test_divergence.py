"""A run that has diverged fails, however short it is. One whose loss scale is still settling does not."""

import json

import numpy as np
import pytest

import mindyolo
from mindyolo.checkpoint.weights import load_weights
from mindyolo.engine import divergence
from tests.running import in_ci, records, train

ONE_EPOCH = {"epochs": 1, "limit_train_batches": 4}
NO_WARM_UP = {"optimizer.warmup_epochs": 0}


@pytest.mark.parametrize(
    ("updates", "is_bad"),
    [
        ("..xxxxxxxxxxxxxx", True),
        ("x", True),
        ("..xx", True),
        ("xx.xx.xx.", True),
        ("." * 1000 + "xxxxx", True),
        ("...x", False),
        ("xxxx......", False),
        ("." * 1000 + "xx", False),
        ("........x" * 100, False),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_which_skipped_updates_make_a_bad_ending(updates, is_bad):
    streak = len(updates) - len(updates.rstrip("x"))
    counters = {"overflows": updates.count("x"), "overflow_streak": streak, "loss_scale": 1}
    assert bool(divergence.bad_ending(counters, len(updates))) == is_bad


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e5])
def test_one_wild_number_among_healthy_weights_is_found(value):
    rng = np.random.default_rng(0)
    weights = {f"w{number}": rng.normal(0, 100, (3, 5)) for number in range(9)}
    assert not divergence.exploded_weights(weights)
    weights["w6"][1, 2] = value
    assert "The weight w6 " in divergence.exploded_weights(weights)


DIVERGING = {
    "a huge rate": {"optimizer.lr_init": 1e30},
    "one update": {"optimizer.lr_init": 1e30, "limit_train_batches": 1, **NO_WARM_UP},
    "overflows applied": {"optimizer.lr_init": 1e30, "overflow_still_update": True},
    "an infinite loss under a dynamic scale": {"loss.box": 1e38, "loss.obj": 3e38, "ms_loss_scaler": "dynamic"},
    "a static scale that is too high": {"ms_amp_level": "O2", "ms_loss_scaler": "static", "ms_loss_scaler_value": 1e9},
}


@pytest.mark.slow
@pytest.mark.parametrize("case", in_ci(DIVERGING, "a huge rate", "an infinite loss under a dynamic scale"))
def test_a_short_run_that_diverges_fails_again_when_it_is_resumed(shapes, tmp_path, case):
    for _ in range(2):
        with pytest.raises(mindyolo.MindYoloError, match=r"has diverged.*lower --optimizer\.lr_init") as raised:
            train(shapes, tmp_path / "a", resume="auto", **ONE_EPOCH | DIVERGING[case])
    assert raised.value.exit_code == 1
    assert json.loads((tmp_path / "a" / "status.json").read_text())["status"] == "failed"
    for path in (tmp_path / "a").rglob("*.ckpt"):
        assert max(np.abs(values).max() for values in load_weights(path).tensors.values()) < 1e4


@pytest.mark.slow
def test_a_loss_scale_that_is_still_settling_is_no_failure(shapes, tmp_path, capsys):
    train(shapes, tmp_path / "a", ms_amp_level="O2", ms_loss_scaler="dynamic", ms_loss_scaler_value=2**30, **ONE_EPOCH)
    assert records(tmp_path / "a")[-1]["skipped"] == 4
    assert "Every update was skipped" in capsys.readouterr().out
