"""A hook that times a real run: until its first update is done, and the later updates, with a pause between them."""

import statistics
import time

import harness

from mindyolo import Hook, Run


class Stopwatch(Hook):
    def __init__(self, began: float, updates: int) -> None:
        self.began = began
        self.updates = updates
        self.times = list[float]()

    def on_update(self, run: Run) -> None:
        run.losses()  # waits for the device
        self.times.append(time.time() - self.began)
        if len(self.times) < self.updates:
            harness.pause()
            self.began = time.time()
        elif len(self.times) == self.updates:
            later = self.times[3:]
            pace = {"images_a_second": harness.STEP_BATCH * run.ranks / statistics.mean(later)} if later else {}
            if run.rank == 0:
                harness.report({"seconds": self.times[0], **pace})
            run.stop("the benchmark is done")
