import os
import shutil
import signal
import sys

import numpy as np
import pytest

import mindyolo
from mindyolo import Hook, InputError
from mindyolo.checkpoint.state import load_state
from mindyolo.checkpoint.weights import load_weights
from mindyolo.cli import main
from tests.running import EAGER, ROOT, in_ci, mpirun, outcome, records, run, train, train_command

pytestmark = pytest.mark.slow
STAGES = {"stage_epochs": [2, 1], "trans_list": [[{"func_name": "mosaic"}], []]}
RUN = {"epochs": 3, "limit_train_batches": 3, "run_eval": True, "ms_loss_scaler": "dynamic", "save_interval": 1}
RUN |= {"data.train_transforms": STAGES}


class Terminate(Hook):
    """Sends SIGTERM after the given updates, and remembers every update that it has seen."""

    def __init__(self, *steps):
        self.steps, self.seen = steps, []

    def on_update(self, run):
        self.seen.append(run.step)
        if run.step in self.steps:
            os.kill(os.getpid(), signal.SIGTERM)

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


def stopped(shapes, folder, step, **settings):
    with pytest.raises(mindyolo.MindYoloError, match="Stopped by SIGTERM"):
        train(shapes, folder, hooks=[Terminate(step)], **RUN | settings)


@pytest.fixture(scope="module")
def unbroken(shapes, tmp_path_factory):
    return outcome(train(shapes, tmp_path_factory.mktemp("runs") / "a", **RUN).folder)


@pytest.fixture(scope="module")
def stopped_at_5(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "a"
    stopped(shapes, folder, 5)
    return folder


@pytest.fixture
def folder(stopped_at_5, tmp_path):
    return shutil.copytree(stopped_at_5, tmp_path / "a")


def test_a_run_stopped_after_every_update_ends_as_an_unbroken_one(shapes, tmp_path, unbroken):
    for step in range(1, 10):
        stopped(shapes, tmp_path / "a", step, resume="auto")
    hook = Terminate()
    train(shapes, tmp_path / "a", resume="auto", hooks=[hook], **RUN)
    assert outcome(tmp_path / "a") == unbroken and hook.seen == list(range(1, 10))
    assert train(shapes, tmp_path / "a", resume="auto", **RUN).step == 9
    assert outcome(tmp_path / "a") == unbroken


def test_the_folder_alone_is_enough_to_resume(folder, unbroken):
    assert main(["train", "--resume", str(folder)]) == 0
    assert outcome(folder) == unbroken


def test_an_earlier_state_can_be_picked_and_the_later_is_set_aside(shapes, folder, unbroken):
    train(shapes, folder, resume=str(folder / "state" / "step-000000004.safetensors"), **RUN)
    assert outcome(folder) == unbroken and (folder / "state/set-aside/step-000000005.safetensors").exists()


def test_a_state_can_go_on_in_another_folder(shapes, folder, unbroken):
    before = outcome(folder)
    weights, lines = outcome(train(shapes, folder.with_name("b"), resume=str(folder), **RUN).folder)
    assert lines == unbroken[1] and outcome(folder) == before
    assert all(weights[f"weights/{name}.ckpt"] == unbroken[0][f"weights/{name}.ckpt"] for name in ("last", "best"))


def test_a_damaged_state_is_named_and_the_one_before_is_used(shapes, folder, unbroken, capsys):
    newest = folder / "state" / "step-000000005.safetensors"
    newest.write_bytes(newest.read_bytes()[:-1])
    with pytest.raises(InputError, match=f"{newest} is cut short"):
        train(shapes, folder, resume=str(newest), **RUN)
    train(shapes, folder, resume="auto", **RUN)
    assert f"Warning: The state {newest} is cut short or damaged" in capsys.readouterr().out
    assert outcome(folder) == unbroken


def test_a_run_with_no_intact_state_is_not_started_again(shapes, folder):
    before = outcome(folder)
    for state in (folder / "state").iterdir():
        state.write_bytes(b"")
    with pytest.raises(InputError, match="no intact state"):
        train(shapes, folder, resume="auto", **RUN)
    assert outcome(folder) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"resume": ""}, "already holds a run"),
        ({"optimizer.lr_init": 0.02}, r"optimizer\.lr_init was 0\.01 and is now 0\.02"),
        ({"seed": 7, "img_size": 32}, r"(?s)(?=.*seed was 2)(?=.*img_size was 64)"),
        ({"epochs": 2}, "it can only grow"),
        ({"per_batch_size": 8}, "pass --batch_size 4"),
        ({"data.train_transforms": []}, r"data\.train_transforms has changed"),
    ],
)
def test_what_would_change_the_run_is_refused(shapes, folder, change, message):
    before = outcome(folder), (folder / "cfg.yaml").read_text()
    with pytest.raises(InputError, match=message):
        train(shapes, folder, **RUN | {"resume": "auto"} | change)
    assert (outcome(folder), (folder / "cfg.yaml").read_text()) == before


def test_a_moved_dataset_gets_advice_that_resumes(shapes, tmp_path, unbroken, capsys):
    first = shutil.copytree(shapes, tmp_path / "first")
    stopped(first, tmp_path / "a", 5)
    first.rename(tmp_path / "moved")
    assert main(["train", "--resume", str(tmp_path / "a")]) == 2
    assert "resume with --data and its new place" in capsys.readouterr().err
    assert main(["train", "--resume", str(tmp_path / "a"), "--data", str(tmp_path / "moved")]) == 0
    assert outcome(tmp_path / "a") == unbroken


# A value for each key that may change and should not affect the weights. The cloud's are in tests/cloud.
HARMLESS = {
    "log_interval": 1,
    "log_level": "DEBUG",
    "save_interval": 2,
    "keep_checkpoint_max": 50,
    "keep_best_max": 5,
    "summary": False,
    "run_eval_interval": 2,
    "val_check_interval": 2,
    "run_test": True,
    "limit_test_batches": 1,
    "max_det": 50,
    "patience": 99,
    "max_time": 9999,
    "hang_timeout": 999,
    "upload_timeout": 99,
    "max_skipped_updates": 9,
    "strict_load": False,
    "weight": "absent.ckpt",
    "ema_weight": "absent.ckpt",
    "optimizer.checkpoint_path": "absent",
    "recompute": True,
    "recompute_layers": 1,
    "max_call_depth": 3000,
    "opencv_threads_num": 1,
    "compile_cache": False,
    "data.dataset_name": "other",
    "data.ram_cache": 0,
    "data.num_parallel_workers": 1,
}


def test_the_keys_that_may_change_leave_the_weights_alone_and_are_named(shapes, folder, unbroken, capsys):
    train(shapes, folder, resume="auto", **RUN | HARMLESS)
    (folder / "unbroken.ckpt").write_bytes(unbroken[0]["weights/last.ckpt"])
    resumed, expected = (load_weights(folder / name).tensors for name in ("weights/last.ckpt", "unbroken.ckpt"))
    np.testing.assert_equal(resumed, expected)
    said = "".join(
        line for line in capsys.readouterr().out.splitlines() if "Changed since" in line or "The new" in line
    )
    assert [key for key in HARMLESS if key not in said] == []


def test_more_epochs_extend_a_finished_run(shapes, tmp_path):
    settings = {"limit_train_batches": 2, "optimizer.lr_scheduler": "constant", "resume": "auto"}
    for name, epochs in (("extended", 1), ("extended", 3), ("long", 3)):
        train(shapes, tmp_path / name, epochs=epochs, **settings)
    assert outcome(tmp_path / "extended") == outcome(tmp_path / "long")


def test_a_run_goes_on_with_another_number_of_ranks(shapes, tmp_path):
    """With SyncBN and one set of labels for all images, the number of ranks changes only the rounding."""
    data = shutil.copytree(shapes, tmp_path / "data")
    for label in (data / "labels" / "train").iterdir():
        label.write_text("1 0.4 0.6 0.3 0.3\n")
    flags = [*EAGER, "--batch_size", 4, "--sync_bn", "--limit_train_batches", 2, "--data.train_transforms", "[]"]
    flags += ["--optimizer.lr_scheduler", "constant", "--resume", "auto"]

    def command(name, epochs):
        return [str(word) for word in train_command(data, tmp_path / name, *flags, "--epochs", epochs)]

    assert main(["train", *command("mixed", 1)[2:]]) == 0
    run([*mpirun(2), *command("mixed", 2)])
    assert main(["train", *command("mixed", 3)[2:]]) == main(["train", *command("alone", 3)[2:]]) == 0
    mixed, alone = (load_state(tmp_path / name / "state/step-000000006.safetensors") for name in ("mixed", "alone"))
    for name, values in alone.tensors.items():
        np.testing.assert_allclose(mixed.tensors[name], values, atol=1e-3 if "momentum" in name else 1e-5, err_msg=name)
    losses = [[line["loss"] for line in records(tmp_path / name)] for name in ("mixed", "alone")]
    assert losses[0] == pytest.approx(losses[1], abs=1e-5)  # so the two ranks logged their mean


@pytest.mark.parametrize("ranks", in_ci([1, 2], 1))
def test_sigkill_in_a_step_an_evaluation_and_a_save_changes_nothing(ranks):
    """The short form of the script. Two ranks run eagerly, which starts sooner."""
    command = [sys.executable, ROOT / "scripts" / "check_resume.py", "--kills", 3, "--ranks", ranks]
    assert "files are identical" in run([*command, *EAGER * (ranks > 1)], timeout=900)
