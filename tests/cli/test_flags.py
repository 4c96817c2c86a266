import re
import sys

import pytest

from mindyolo.cli import main
from mindyolo.cli.flags import config_flags, parse_flags
from mindyolo.config.load import load_config
from mindyolo.config.schema import Config
from mindyolo.errors import InputError
from tests.running import ROOT, run


def configured(line):
    return load_config("yolov5n", parse_flags(line.split(), config_flags()))


def test_spellings():
    config = configured(
        "--ema False --sync_bn=True --rect --img-size 320 --freeze 10 --gpu_ids 0 2 --name 007 --nbs 32 "
        "--optimizer.lr_init 2e-2 --ms_loss_scaler None --device cpu --per_b 4 --multi_scale_sizes 64,96 "
        "--data.names [a,b] --data.val_set.night n.txt --precision_mode None --data.train_set a,b.txt"
    )
    assert (config.ema, config.sync_bn, config.rect, config.img_size, config.name) == (False, True, True, 320, "007")
    assert (config.freeze, config.devices, config.nbs, config.multi_scale_sizes) == ([10], [0, 2], 32, [64, 96])
    assert (config.optimizer.lr_init, config.ms_loss_scaler, config.device_target) == (0.02, "none", "CPU")
    assert (config.per_batch_size, config.precision_mode) == (4, None)
    data = config.data
    assert (data.names, data.val_set, data.train_set) == (["a", "b"], {"night": "n.txt"}, "a,b.txt")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--epocs 3", "Unknown flag --epocs. Did you mean '--epochs'?"),
        ("--lr0 0.1", "Did you mean '--optimizer.lr_init'?"),
        ("--ms_loss 1", "could be --ms_loss_scaler or --ms_loss_scaler_value"),
        ("--epochs", "--epochs needs a value"),
        ("--epochs 3 4", "takes one value"),
        ("--seed -1", "The command line: seed is '-1'"),
        ("--ema maybe", "should be a valid boolean"),
        ("epochs=3", "belongs to no flag"),
        ("--patience 3 --run_eval False", "patience needs evaluation"),
    ],
)
def test_wrong_flags(line, message):
    with pytest.raises(InputError) as caught:
        configured(line)
    assert message in str(caught.value)


def contract_flags(shared, start, end):
    text = (shared / "reference" / "upstream-contract.md").read_text()
    rows = re.findall(r"^\| ([a-z_, ]+) \|(.*)\|$", text[text.index(start) : text.index(end)], re.MULTILINE)
    return {name: [cell.strip() for cell in cells.split("|")] for names, cells in rows for name in names.split(", ")}


def test_every_train_flag_of_upstream_is_taken_with_its_default(shared):
    flags = contract_flags(shared, "### 1.1", "### 1.2")
    assert len(flags) == 54  # and --config
    departures = {"device_target": "auto", "overflow_still_update": False}
    for name, (_, default, _) in flags.items():
        words = [f"--{name}", "[]" if name == "freeze" else "" if default == "empty" else default]
        given = getattr(load_config("yolov5n", parse_flags(words, config_flags())), name)
        assert Config.model_fields[name].get_default(call_default_factory=True) == departures.get(name, given), name


def test_every_test_predict_and_export_flag_of_upstream_is_in_its_commands_help(shared, capsys):
    table = contract_flags(shared, "### 1.2", "## 2. YAML")
    wanted = {c: [name for name, cells in table.items() if cells[n] != "-"] for n, c in ((1, "eval"), (2, "predict"))}
    line = re.search("`deploy/export.py`.*", (shared / "reference" / "upstream-contract.md").read_text())[0]
    wanted["export"] = re.findall(r"(\w+) \(", line)
    assert list(map(len, wanted.values())) == [26, 19, 11]
    for command, flags in wanted.items():
        assert main([command, "--help"]) == 0
        assert not set(flags) - set(re.findall(r"--(\w+)", capsys.readouterr().out))


def test_help_is_grouped_and_needs_no_framework():
    program = "import sys, mindyolo.cli; mindyolo.cli.main(['train', '-h']); assert 'mindspore' not in sys.modules"
    text = run([sys.executable, "-c", program], cwd=ROOT, env={"COLUMNS": "100"})
    assert {"Input:", "Run:", "Train step:", "Evaluation:", "Dataset:", "Loss:"} <= set(text.splitlines())
    assert max(map(len, text.splitlines())) <= 100
    assert all(f"--{flag.name}" in text for flag in config_flags() if flag.help)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "Did you mean 'train'?"),
        ("train", "--config yolov5s.yaml"),
        ("train -c yolov5n --task segment", "segment"),
        ("train -c yolov5n --device_target Ascend", "but this host has no such card"),
        ("train -c yolov5n --device_target GPU", "but this host has no such card"),
        ("train -c yolov5n", "cocodataset.org"),
        ("train --resume nowhere", "does not exist"),
        ("eval", "Name the weights"),
        ("eval --weight none.ckpt", "none.ckpt cannot be read"),
        ("eval --weight w.ckpt --epochs 3", "has no job in this command"),
    ],
)
def test_wrong_input_exits_2_with_one_message_and_leaves_no_run(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    error = capsys.readouterr().err
    assert error.startswith("Error: ") and message in error and "Traceback" not in error
    assert not list(tmp_path.glob("*/*"))
