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
    (plain, slow, eight), five = job.models.values(), load_config("yolov5n")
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
    a, b = job_of(tmp_path, text).models.values()
    assert (b.patience, b.epochs, len(b.hooks), len(a.hooks)) == (5, 300, 1, 0)
    assert (a.optimizer.lr_init, b.optimizer.lr_init) == (0.3, 0.01) and "close_mosaic" in b.auto_keys
    (tmp_path / "mine.yaml").write_text("__BASE__: yolov8n\nimg_size: 320")
    with pytest.raises(InputError, match="disagree about img_size"):
        job_of(tmp_path, text)


def test_several_configs_are_members_however_they_are_written():
    for words in ("--config yolov5n yolov5s yolov5n", "-c yolov5n -c yolov5s --config=yolov5n"):
        assert list(load_job(parse_flags(words.split(), COMMAND.flags)["config"]).models) == [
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


@pytest.mark.parametrize(
    ("recipes", "taken"),
    [
        (("yolo11n", "yolo11s"), {"data.train_transforms"}),
        (("yolov5n", "yolov8n"), {"data.train_transforms", "epochs", "per_batch_size"}),
        (("yolov10n", "yolox-nano"), {"data.train_transforms", "epochs", "per_batch_size", "img_size"}),
        (("yolov5n", "yolov5s"), set()),
    ],
)
def test_several_recipes_train_on_the_batches_of_the_first(recipes, taken, tmp_path):
    job = load_job(recipes, {"data": "pets"})
    first, second = job.models.values()
    first_alone, second_alone = (load_config(recipe, {"data": "pets"}) for recipe in recipes)
    assert first == first_alone
    assert (second.data.train_transforms, second.epochs) == (first.data.train_transforms, first.epochs)
    for key in ("network", "loss", "optimizer", "exec_nms", "iou_thres", "recipe_name", "auto_keys"):
        assert getattr(second, key) == getattr(second_alone, key)
    assert set(job.taken_from_first) == taken
    assert job_of(tmp_path, as_yaml(job.settings())).settings() == job.settings()


def test_what_the_user_wrote_for_a_later_config_is_never_replaced(tmp_path):
    (tmp_path / "mine.yaml").write_text("__BASE__: yolo11s\nepochs: 7")
    with pytest.raises(InputError, match=r"disagree about epochs \(600 and 7\)\. Give one value as a flag"):
        load_job(["yolo11n", tmp_path / "mine.yaml"])
    assert load_job(["yolo11n", tmp_path / "mine.yaml"], {"epochs": 7}).shared.epochs == 7
    assert load_job([tmp_path / "mine.yaml", "yolo11n"]).models["yolov11-n"].epochs == 7


def test_a_mode_for_one_model_is_refused():
    with pytest.raises(InputError, match="needs several models"):
        load_job(["yolov5n"], {"models_interact_mode": "sequential"})
