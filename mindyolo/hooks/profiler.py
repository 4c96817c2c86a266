"""Profiles a few updates with MindSpore's profiler, then stops the run."""

from typing import Any

from mindyolo.engine.hook import Hook, Run
from mindyolo.runtime.ms import ms


class Profiler(Hook):
    priority = 80

    def __init__(self, updates: int) -> None:
        self._updates_left = updates
        self._profiler: Any = None

    def on_update(self, run: Run) -> None:
        run.losses()  # waits for the device
        folder = run.folder / "profiling_data" / f"rank_{run.rank}"
        if self._profiler is None:  # the first update is left out, since it compiles
            self._profiler = ms.Profiler(start_profile=False, output_path=str(folder))
            self._profiler.start()
            return
        self._updates_left -= 1
        if self._updates_left == 0:
            self._finish()
            run.stop(f"the profile is in {folder.parent}")

    def _finish(self) -> None:
        self._profiler.stop()
        self._profiler.analyse()

    def on_train_end(self, run: Run) -> None:
        if self._profiler is not None and self._updates_left > 0:
            self._finish()
