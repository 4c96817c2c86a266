from mindyolo.distributed.heartbeat import Phase
from mindyolo.engine.hook import Progress
from mindyolo.engine.throughput import ThroughputMonitor, Timing


def test_a_starved_run_is_told_once_how_many_workers_to_try(caplog):
    monitor = ThroughputMonitor(dict, workers=2, cores=16)
    for _ in range(60):
        monitor.watch_loader(0.3, 0.4)  # two workers make a batch every 0.4 s, and the step needs one every 0.1 s
    assert caplog.messages == ["The run waits for data 75% of the time. Try --data.num_parallel_workers 10 (now 2)."]


def test_one_long_wait_and_a_slow_rank_that_changes_are_not_reported(caplog):
    monitor = ThroughputMonitor(dict, workers=2, cores=16)
    for update in range(60):
        monitor.watch_loader(30 * (update == 0), 30 * (update == 0) + 0.1)
        monitor.watch_ranks([1 + (update % 3 == rank) for rank in range(3)])
    assert not caplog.messages
    for _ in range(9):
        monitor.watch_ranks([1, 1.1, 2.1])
    assert [message[:48] for message in caplog.messages] == ["Rank 2 is persistently slower: it takes 2.0 time"]


def test_an_update_is_timed_from_the_phases_and_a_compilation_is_left_out():
    spent = dict.fromkeys(Phase, 0.0)
    model = SimpleModel()
    monitor = ThroughputMonitor(lambda: dict(spent), workers=1, cores=1)
    timings = []
    for compiling in (30, 0):
        with monitor.measure([model]):
            seconds = {Phase.DATA: 1, Phase.GRADIENTS: 2, Phase.UPDATE: 4, Phase.HOOKS: 8, Phase.COMPILING: compiling}
            spent |= {phase: spent[phase] + more for phase, more in seconds.items()}
            model.progress.step += 1
        spent[Phase.SAVING] += 100
        timings.append(monitor.take_latest())
    assert timings == [None, Timing(data=1, total=7, own=11)] and monitor.take_latest() is None
    assert monitor.take_means(model) == {"data_s": 1, "step_s": 6}


class SimpleModel:
    name = ""
    synced = True

    def __init__(self):
        self.progress = Progress()
