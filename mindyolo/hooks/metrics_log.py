"""Writes the run's records: metrics.jsonl, metrics.csv and TensorBoard events."""

import contextlib
import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mindyolo.engine.hook import Hook, Run
from mindyolo.errors import RunError
from mindyolo.io.files import write_atomic
from mindyolo.visualize.csv import Spreadsheet
from mindyolo.visualize.run_reader import FORMAT_VERSION


def _failed(path: Path, error: OSError) -> RunError:
    return RunError(
        f"Writing {path} failed: {error.strerror}. Make room or mend the disk, then go on with --resume auto."
    )


class MetricsLog(Hook):
    """Its state is the file's text, so a resumed run's file has neither a gap nor a line twice."""

    priority = 10

    def __init__(self, path: Path, losses: Sequence[str], names: Sequence[str]) -> None:
        self._path = path
        self._lines = list[str]()
        self._sheet_path = path.with_suffix(".csv")
        self._sheet = Spreadsheet(losses, names)

    def on_train_start(self, run: Run) -> None:
        rows = [self._sheet.header(), *(self._sheet.row(json.loads(line)) for line in self._lines)]
        try:
            write_atomic(self._path, "".join(self._lines))
            write_atomic(self._sheet_path, "".join(rows))
        except OSError as error:
            raise _failed(Path(error.filename), error) from None

    def on_log(self, run: Run, record: Mapping[str, Any]) -> None:
        line = {**record, "format_version": FORMAT_VERSION}
        self._lines.append(json.dumps(line, ensure_ascii=False) + "\n")
        for path, text in ((self._path, self._lines[-1]), (self._sheet_path, self._sheet.row(line))):
            try:
                with path.open("a", encoding="utf-8") as file:
                    file.write(text)
            except OSError as error:
                raise _failed(path, error) from None

    on_eval = on_log

    def evaluations(self) -> list[dict[str, Any]]:
        return [record for record in map(json.loads, self._lines) if record["kind"] == "eval"]

    def state_dict(self) -> dict[str, Any]:
        return {"lines": self._lines}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._lines = state["lines"]


class TensorBoardLog(Hook):
    """Writes from the training thread, so that a failed write is seen."""

    priority = 20

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer: Any = None

    def _write(self, step: int, **content: Any) -> None:
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event

        try:
            if self._writer is None:
                self._folder.mkdir(exist_ok=True)
                self._writer = EventsWriter(str(self._folder.absolute() / "events"))
            self._writer.write_event(Event(wall_time=time.time(), step=step, **content))
            self._writer.flush()
        except OSError as error:
            raise _failed(self._folder, error) from None

    def on_train_start(self, run: Run) -> None:
        self._write(run.step + 1, session_log={"status": "START"})  # hides what an interrupted run wrote past its state

    def on_log(self, run: Run, record: Mapping[str, Any]) -> None:
        group = record.get("split", "train")
        numbers = {key: value for key, value in record.items() if isinstance(value, int | float) and key != "step"}
        scalars = [{"tag": f"{group}/{key}", "simple_value": value} for key, value in numbers.items()]
        self._write(run.step, summary={"value": scalars})

    on_eval = on_log

    def close(self) -> None:
        if self._writer is not None:
            with contextlib.suppress(OSError):  # every event was flushed, or its failure reported
                self._writer.close()
