import pytest

from mindyolo.config.load import load_config
from mindyolo.optim.param_groups import group_parameters
from mindyolo.optim.scaler import LossScaler
from mindyolo.optim.schedule import Schedule
from mindyolo.runtime.ms import Tensor


def optimizer(**keys):
    return load_config("yolov5n", {"optimizer": keys}).optimizer


def test_yolov5s_schedule_by_hand():
    schedule = Schedule(optimizer(), epochs=10, batches=50)
    assert schedule.rates(0) == pytest.approx((0, 0.1, 0.8))
    assert schedule.rates(75) == pytest.approx((0.004505, 0.054505, 0.8685))  # half way, towards epoch 1's 0.00901
    assert schedule.rates(150) == schedule.rates(199) == pytest.approx((0.00703, 0.00703, 0.937))
    assert schedule.rates(499).learning_rate == pytest.approx(0.00109)
    assert Schedule(optimizer(), epochs=10, batches=20).warmup_batches == 100


@pytest.mark.parametrize(
    ("keys", "progress", "learning_rate"),
    [
        ({"lr_scheduler": "cosine"}, 250, 0.00505),
        ({"group_param": "yolov3", "end_factor": 0}, 400, 0.000954915),
        ({"by_epoch": False, "end_factor": 0}, 275, 0.0045),
        ({"group_param": None}, 499, 0.01),
        ({"group_param": "yolov4"}, 75, 0.005),
        ({"lr_scheduler": "yolox", "by_epoch": False}, 75, 0.002575),
        ({"lr_scheduler": "yolox", "by_epoch": False, "cooldown_epochs": 2}, 275, 0.00505),
        ({"lr_scheduler": "yolox", "cooldown_epochs": 2}, 450, 0.0001),
    ],
)
def test_other_lr_schedulers(keys, progress, learning_rate):
    assert Schedule(optimizer(**keys), epochs=10, batches=50).rates(progress).learning_rate == pytest.approx(
        learning_rate
    )


def test_accumulation_ramps_up_stays_in_its_epoch_and_does_not_stretch_the_schedule():
    config = optimizer(warmup_epochs=1, min_warmup_step=0)
    schedule = Schedule(config, 2, 10, accumulate=4, ramp_accumulation=True)
    position = 0
    counts = []
    while position < 20:
        assert schedule.rates(position) == Schedule(config, 2, 10).rates(position)
        counts.append(schedule.batches_in_update(position))
        position += counts[-1]
    assert counts == [1, 1, 2, 2, 3, 1, 4, 4, 2]


def test_groups():
    names = ["a.conv.weight", "a.bn.gamma", "a.bn.beta", "m.0.bias"]

    def decays(**keys):
        groups = group_parameters(names, optimizer(**keys), batch_ratio=4)
        return [next((group.weight_decay, group.is_bias) for group in groups if name in group.names) for name in names]

    assert decays() == [(0.002, False), (0, False), (0, True), (0, True)]
    assert decays(group_param="yolov4")[0] == (0.0005, False)
    assert [decay for decay, _ in decays(group_param=None, weight_decay=0.1)] == [0.1, 0, 0, 0.1]


def test_the_dynamic_scale_halves_down_to_one_and_doubles_after_a_clean_window():
    scaler = LossScaler(4, dynamic=True, window=2)
    scales = []
    for finite in (1, 0, 1, 1, 1, 0, 0, 0):
        scaler(Tensor(bool(finite)))
        scales.append(float(scaler.scale))
    assert scales == [4, 2, 2, 4, 4, 2, 1, 1]
    assert (int(scaler.overflows), int(scaler.overflow_streak)) == (4, 3)
