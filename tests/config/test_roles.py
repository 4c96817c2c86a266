from typing import Annotated

import pytest

from mindyolo.config.base import Section
from mindyolo.config.cloud_flags import locate_weight
from mindyolo.config.load import load_config, plain_settings
from mindyolo.config.roles import Auto, Except, NeedsSwitch, Role, all_keys, keys_in, keys_marked, keys_with
from mindyolo.config.settings import CloudSettings
from mindyolo.errors import InputError


def test_a_groups_default_roles_reach_only_its_own_fields():
    class Parent(Section):
        default_roles = (Role.NOT_IN_GRAPH,)

        plain: int = 0
        excepted: Annotated[int, Except(Role.NOT_IN_GRAPH)] = 0

    class Child(Parent):
        added: int = 0

    assert [name for name, key in keys_in(Child).items() if Role.NOT_IN_GRAPH in key.roles] == ["plain"]


def test_a_role_on_a_section_covers_its_keys():
    assert {"data", "data.max_boxes", "data.path"} <= keys_with(Role.NOT_IN_GRAPH)
    may_change = keys_with(Role.MAY_CHANGE_ON_RESUME)
    assert "data.path" in may_change
    assert not may_change & {"data", "data.names", "optimizer.lr_init", "seed"}


def test_roles_name_keys_that_exist():
    named = {needs.switch for needs in keys_marked(NeedsSwitch).values()}
    for auto in keys_marked(Auto).values():
        named.update(auto.cancelled_by)
    assert named
    assert named <= all_keys().keys()


@pytest.mark.parametrize("recipe", ["yolov4", "yolov8n", "yolox-s"])
def test_with_values_gives_what_flags_give(recipe):
    values = {"epochs": 7, "optimizer.beta2": 0.5, "optimizer.end_factor": 0.3, "loss.fl_gamma": 2, "data.ram_cache": 0}
    changed = load_config(recipe).with_values(values)
    loaded = load_config(recipe, values)
    assert plain_settings(changed) == plain_settings(loaded)
    assert changed.model_fields_set == loaded.model_fields_set
    assert changed.loss.model_fields_set == loaded.loss.model_fields_set
    assert changed.auto_keys == loaded.auto_keys
    assert changed.with_values({"auto_keys": []}).auto_keys == []


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"epochs": 0}, "epochs is 0"),
        ({"img_size": 300}, "use 288 or 320"),
        ({"network.anchors": [[1, 2]]}, "3 equally long lists"),
        ({"optimizer.lr": 1}, "unknown key 'optimizer.lr'"),
        ({"epochs.inner": 1}, "unknown key 'epochs.inner'"),
    ],
)
def test_with_values_validates(values, message):
    with pytest.raises(InputError, match=message):
        load_config("yolov5n").with_values(values)


def test_a_weight_is_located_without_a_config(tmp_path):
    (tmp_path / "only.ckpt").touch()
    assert locate_weight("mine.ckpt", CloudSettings()) == "mine.ckpt"
    assert locate_weight("", CloudSettings(ckpt_url=str(tmp_path))) == str(tmp_path / "only.ckpt")
    assert locate_weight("a.ckpt", CloudSettings(ckpt_url="s3://bucket/folder")) == "s3://bucket/folder/a.ckpt"
