import pytest

from mindyolo.cli.args import parse_flags
from mindyolo.cli.train import COMMAND
from mindyolo.config.load import as_yaml, load_config
from mindyolo.config.multi_model import load_job
from mindyolo.errors import InputError

JOINT = """
__BASE__: [yolov5n.yaml]
epochs: 7
hooks: [{name: "a.py:All"}]
models:
  - {name: plain}
  - {name: slow, optimizer: {lr_init: 0.001}, teacher: eight, hooks: [{name: "a.py:One"}]}
  - {name: eight, __BASE__: yolov8n.yaml}
"""


def job_of(tmp_path, text, **flags):
    (tmp_path / "joint.yaml").write_text(text)
    return load_job([tmp_path / "joint.yaml"], flags)


def test_members_take_the_files_stream_and_their_own_models(tmp_path):
    job = job_of(tmp_path, JOINT, img_size=320)
    (plain, slow, eight), five = job.members.values(), load_config("yolov5n")
    assert (job.name, job.mode, [each.recipe_name for each in (plain, eight)]) == (
        "joint",
        "parallel",
        ["yolov5n", "yolov8n"],
    )
    assert (plain.optimizer.lr_init, slow.optimizer.lr_init, slow.network) == (0.01, 0.001, five.network)
    alone = load_config("yolov8n")
    assert (eight.network, eight.loss, eight.optimizer) == (alone.network, alone.loss, alone.optimizer)
    assert (eight.data.train_transforms, eight.epochs, eight.img_size) == (five.data.train_transforms, 7, 320)
    assert [[hook.name for hook in each.hooks] for each in (plain, slow)] == [["a.py:All"], ["a.py:All", "a.py:One"]]
    assert job_of(tmp_path, as_yaml(job.settings())).settings() == job.settings()


def test_a_members_recipe_keeps_the_projects_settings_and_its_own_hooks(tmp_path):
    (tmp_path / "project.yaml").write_text("__BASE__: yolov5n\npatience: 5\noptimizer: {lr_init: 0.3}")
    (tmp_path / "mine.yaml").write_text("__BASE__: yolov8n\nhooks: [{name: 'a.py:Mine'}]")
    text = "__BASE__: project.yaml\nmodels: [{name: a}, {name: b, __BASE__: mine.yaml}]"
    a, b = job_of(tmp_path, text).members.values()
    assert (b.patience, b.epochs, len(b.hooks), len(a.hooks)) == (5, 300, 1, 0)
    assert (a.optimizer.lr_init, b.optimizer.lr_init) == (0.3, 0.01) and "close_mosaic" in b.auto_keys
    (tmp_path / "mine.yaml").write_text("__BASE__: yolov8n\nimg_size: 320")
    with pytest.raises(InputError, match="disagree about img_size"):
        job_of(tmp_path, text)


def test_several_configs_are_members_however_they_are_written():
    for words in ("--config yolov5n yolov5s yolov5n", "-c yolov5n -c yolov5s --config=yolov5n"):
        assert list(load_job(parse_flags(words.split(), COMMAND.flags)["config"]).members) == [
            "yolov5n",
            "yolov5s",
            "yolov5n-3",
        ]


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ("[{name: a}, {name: b, img_size: 320}]", r"disagree about img_size \(640 and 320\)"),
        (
            "[{name: a}, {name: b, seed: 1, data: {train_transforms: []}}]",
            "about seed.*also about data.train_transforms",
        ),
        ("[{name: a}, {name: b, max_time: 5}]", "disagree about max_time"),
        ("[{name: a}, {name: b, optimiser: {}}]", "the model b: unknown key 'optimiser'"),
        ("[{name: a}, {name: A}]", "have the same name"),
        ("[{name: ../a}]", "needs a name"),
        ("[{name: }]", "needs a name"),
        ("[{name: a}]\nrecipe_name: ../a", "plain name"),
        ("[{name: state}]", "needs a name"),
        ("[yolov5n]", "a list of mappings"),
        ("[{name: a}]\nmodels_interact_mode: serial", "should be parallel or sequential"),
    ],
)
def test_wrong_members(tmp_path, models, message):
    with pytest.raises(InputError, match=message):
        job_of(tmp_path, f"__BASE__: yolov5n\nmodels: {models}")


def test_recipes_with_other_augmentation_are_refused_and_so_is_a_mode_for_one_model():
    with pytest.raises(InputError, match=r"disagree about data\.train_transforms"):
        load_job(["yolov5n", "yolov8n"], {"per_batch_size": 8, "epochs": 3})
    with pytest.raises(InputError, match="needs several models"):
        load_job(["yolov5n"], {"models_interact_mode": "sequential"})
