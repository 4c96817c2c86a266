import struct

import pytest
from tensorboardX.proto.event_pb2 import Event

from mindyolo import Hook, InputError, MindYoloError
from mindyolo.config.sections import HookConfig
from mindyolo.distributed.heartbeat import no_heartbeat
from mindyolo.engine.hook import Hooks
from mindyolo.hooks.user_hooks import load_hook
from tests.running import probe, records, train


class Diary(Hook):
    def __init__(self, calls, label="", priority=50):
        self.calls, self.label, self.priority = calls, label, priority

    def on_update(self, run):
        self.calls.append(self.label or f"update {run.step}")


def test_hooks_are_called_by_priority_then_in_the_order_given():
    calls = []
    Hooks([Diary(calls, "b"), Diary(calls, "c"), Diary(calls, "a", 1)], no_heartbeat).call(Hook.on_update, None)
    assert calls == ["a", "b", "c"]


def test_a_config_entry_makes_a_hook_with_its_arguments():
    hook = load_hook(HookConfig(**probe("Slow", rank=3, seconds=2, priority=7)))
    assert (hook.rank, hook.seconds, hook.priority) == (3, 2, 7)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"name": "absent.py:Mine"}, "absent.py:Mine cannot be imported"),
        ({"name": "no_such_package.hooks:Mine"}, "cannot be imported"),
        ({"name": "subprocess:Popen", "args": "true"}, "no subclass of mindyolo.Hook named Popen"),
        (probe("Sloww"), "Did you mean 'Slow'"),
        (probe("Slow", rank=0), "missing a required argument: 'seconds'"),
    ],
)
def test_a_wrong_entry_is_explained(entry, message):
    with pytest.raises(InputError, match=message):
        load_hook(HookConfig(**entry))


@pytest.mark.slow
def test_the_order_of_events_and_a_stop(shapes, tmp_path):
    calls = []
    events = ("on_train_start", "on_epoch_start", "on_log", "on_eval", "on_epoch_end", "on_train_end", "close")
    methods = {event: lambda self, *arguments, event=event: calls.append(event) for event in events}

    class Stopper(Hook):
        def on_update(self, run):
            if (run.epoch, run.batch) == (2, 1):
                run.stop("enough")

    hooks = [type("Everything", (Diary,), methods)(calls), Stopper()]
    result = train(shapes, tmp_path / "a", hooks=hooks, limit_train_batches=2, run_eval=True)
    first = ["on_epoch_start", "update 1", "update 2", "on_log", "on_eval", "on_epoch_end"]
    assert calls == ["on_train_start", *first, "on_epoch_start", "update 3", "on_train_end", "close"]
    assert (result.step, result.stop_reason) == (3, "enough")


@pytest.mark.slow
def test_state_that_json_cannot_hold_is_refused_before_the_first_update(shapes, tmp_path):
    calls = []
    hook = type("Keeper", (Diary,), {"state_dict": lambda self: {"seen": {1, 2}}})(calls)
    with pytest.raises(MindYoloError, match=r"Keeper\.state_dict\(\) must return values that JSON can hold"):
        train(shapes, tmp_path / "a", hooks=[hook])
    assert not calls


@pytest.mark.slow
def test_tensorboard_gets_the_logged_losses_and_the_profiler_stops_the_run(shapes, tmp_path):
    result = train(shapes, tmp_path / "a", profiler=True, profiler_step_num=3)
    assert result.step == 4 and any(path.is_file() for path in (tmp_path / "a/profiling_data/rank_0").rglob("*"))
    (file,) = (tmp_path / "a" / "summary").iterdir()
    content, losses = file.read_bytes(), {}
    while content:  # length, its checksum, the event, its checksum
        (length,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        for value in event.summary.value:
            if value.tag == "train/loss":
                losses[event.step] = value.simple_value
    assert losses == pytest.approx({line["step"]: line["loss"] for line in records(tmp_path / "a")})


def test_a_close_that_fails_skips_no_other_and_is_raised():
    closed = []

    class Closing(Diary):
        def close(self):
            closed.append(self.label)
            if self.label != "c":
                raise ValueError(self.label)

    with pytest.raises(ValueError, match="b"):
        Hooks([Closing([], label) for label in "abc"], no_heartbeat).close()
    assert closed == ["a", "b", "c"]
