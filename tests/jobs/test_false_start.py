"""After a failure before the first update the corrected command runs, and no run with progress is ever replaced."""

import random

import pytest

import mindyolo
from mindyolo.checkpoint.false_start import has_progress
from mindyolo.checkpoint.run_dir import RunFolder
from tests.running import in_ci, outcome, train

FALSE_START = {
    "cfg.yaml": "epochs: 1",
    "metrics.jsonl": "",
    "metrics.csv": "kind",
    "report.html": "<p>",
    "state/step-000000000.safetensors": "x",
    "summary/events.out.tfevents.1.host": "x",
    "student/cfg.yaml": "epochs: 1",
    "student/metrics.jsonl": "",
}
KEPT = {"logs/rank_0.log": "failed", "notes.txt": "mine", "plots/mine.png": "mine", "mine/cfg.yaml": "mine"}
PROGRESS = [
    "metrics.jsonl",
    "student/metrics.jsonl",
    "weights/last.ckpt",
    "weights/best/best_tiny-1_8_acc0.100.ckpt",
    "student/weights/last.ckpt",
    "state/step-000000001.safetensors",
    "state/set-aside/step-000000008.safetensors",
]


def folder_with(path, files):
    for name, text in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(text)
    return RunFolder(path)


def test_only_the_files_of_the_false_start_are_cleared(tmp_path):
    folder = folder_with(tmp_path, FALSE_START | KEPT)
    assert folder.holds_false_start() and not folder.holds_run()
    folder.clear_false_start()
    assert {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()} == set(KEPT)


@pytest.mark.parametrize("trace", PROGRESS)
def test_one_trace_of_training_protects_a_folder_whatever_else_it_holds(tmp_path, trace):
    rng = random.Random(trace)
    for number in range(10):
        others = dict(rng.sample(sorted((FALSE_START | KEPT).items()), rng.randrange(12)))
        files = others | {"cfg.yaml": "epochs: 1", trace: "x"}
        folder = folder_with(tmp_path / str(number), files)
        assert folder.holds_run() and not folder.holds_false_start()
        assert has_progress({name: len(text) for name, text in files.items()})


def test_a_config_of_the_users_own_is_no_false_start(tmp_path):
    assert folder_with(tmp_path, {"cfg.yaml": "epochs: 1"}).holds_run()


class FailsToStart(mindyolo.Hook):
    def on_epoch_start(self, run):
        raise ValueError("a planted fault")


CORRECTED = {"per_batch_size": 2, "img_size": 32, "epochs": 1, "limit_train_batches": 2}


@pytest.fixture(scope="module")
def clean(shapes, tmp_path_factory):
    return outcome(train(shapes, tmp_path_factory.mktemp("clean") / "a", **CORRECTED).folder)


@pytest.mark.slow
@pytest.mark.parametrize("resume", in_ci(["", "auto", "its folder"], "auto"))
def test_the_corrected_command_gives_a_clean_run(shapes, tmp_path, clean, resume):
    folder = tmp_path / "a"
    with pytest.raises(ValueError, match="planted"):
        train(shapes, folder, hooks=[FailsToStart()], models=[{"name": "one"}, {"name": "two"}])
    with pytest.raises(ValueError, match="planted"):
        train(shapes, folder, hooks=[FailsToStart()], single_cls=True, resume="auto")
    train(shapes, folder, resume=resume.replace("its folder", str(folder)), **CORRECTED)
    assert outcome(folder) == clean and not (folder / "one").exists()
    with pytest.raises(mindyolo.InputError, match="already holds a run"):
        train(shapes, folder, **CORRECTED)


@pytest.mark.slow
def test_a_copy_of_a_run_that_fails_at_once_goes_on_from_the_copied_state(shapes, tmp_path):
    train(shapes, tmp_path / "a", **CORRECTED)
    longer = CORRECTED | {"epochs": 2}
    with pytest.raises(ValueError, match="planted"):
        train(shapes, tmp_path / "b", hooks=[FailsToStart()], resume=str(tmp_path / "a"), **longer)
    for name in "ab":
        train(shapes, tmp_path / name, resume="auto", **longer)
    copy, original = (outcome(tmp_path / name) for name in "ba")
    assert copy[0]["weights/last.ckpt"] == original[0]["weights/last.ckpt"] and copy[1] == original[1]
