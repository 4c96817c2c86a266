from mindyolo.engine.throughput import ThroughputMonitor


def test_a_starved_run_is_told_once_how_many_workers_to_try(caplog):
    pace = ThroughputMonitor(workers=2, cores=16)
    for _ in range(60):
        pace.watch_loader(0.3, 0.4)  # two workers make a batch every 0.4 s, and the step needs one every 0.1 s
    assert caplog.messages == ["The run waits for data 75% of the time. Try --data.num_parallel_workers 10 (now 2)."]


def test_one_long_wait_and_a_slow_rank_that_changes_are_not_reported(caplog):
    pace = ThroughputMonitor(workers=2, cores=16)
    for update in range(60):
        pace.watch_loader(30 * (update == 0), 30 * (update == 0) + 0.1)
        pace.watch_ranks([1 + (update % 3 == rank) for rank in range(3)])
    assert not caplog.messages
    for _ in range(9):
        pace.watch_ranks([1, 1.1, 2.1])
    assert [message[:48] for message in caplog.messages] == ["Rank 2 is persistently slower: it takes 2.0 time"]
