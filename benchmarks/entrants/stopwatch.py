"""A hook that times a real run: until its first update is done, and the later updates."""

import time

import harness
import numpy as np

from mindyolo import Hook, Run


class Stopwatch(Hook):
    def __init__(self, began: float, updates: int) -> None:
        self.times, self.updates = [began], updates

    def on_update(self, run: Run) -> None:
        run.losses()  # waits for the device
        self.times.append(time.time())
        if len(self.times) > self.updates:
            first, *later = np.diff(self.times)
            pace = {"images_a_second": harness.STEP_BATCH * run.ranks / np.mean(later[2:])} if later else {}
            if run.rank == 0:
                harness.report({"seconds": first, **pace})
            run.stop("the benchmark is done")
