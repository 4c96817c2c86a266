"""What every job does first: join its ranks, and open the dataset."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mindyolo import __version__
from mindyolo.config.notices import retired_notices
from mindyolo.config.schema import Config
from mindyolo.data.dataset import Dataset, open_dataset
from mindyolo.errors import InputError
from mindyolo.jobs.staging import local_data
from mindyolo.runtime import watchdog
from mindyolo.runtime.framework import ms
from mindyolo.runtime.group import Group
from mindyolo.runtime.host import on_terminal
from mindyolo.runtime.job import start_job
from mindyolo.runtime.layout import cloud_node, detect_layout
from mindyolo.terminal import Output

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Session:
    target: str
    group: Group
    output: Output

    def open_dataset(self, config: Config, splits: Sequence[str], names: Sequence[str] | None = None) -> Dataset:
        """Every rank reads its own host's copy; all copies must be the same."""
        data = local_data(config, self.group)
        self.group.doing("reading the dataset", watchdog.SLOW)
        dataset = open_dataset(data, splits=splits, names=names, single_cls=config.single_cls)
        own = [dataset.names, {name: split.fingerprint for name, split in dataset.splits.items()}]
        if own != self.group.broadcast(own):
            raise InputError("This host's copy of the dataset differs from rank 0's. Give every host the same files.")
        return dataset


@contextlib.contextmanager
def open_session(config: Config, notices: Sequence[str] = ()) -> Iterator[Session]:
    layout = detect_layout()
    if (len(config.devices) > 1 or ((node := cloud_node()) and node.count > 1)) and not layout.launcher:
        raise InputError("Several devices need a process each. Use the command line, or run this script under mpirun.")
    target, group = start_job(config, layout)
    with Output(group.is_leader, on_terminal(layout)) as output, group:
        output.set_level(config.log_level)
        ranks = f"{group.size} ranks" if group.size > 1 else "one rank"
        launcher = f" under {layout.launcher}" if layout.launcher not in ("", "devices") else ""
        logger.info("MindYOLO %s with MindSpore %s on %s, %s%s.", __version__, ms.__version__, target, ranks, launcher)
        for notice in (*retired_notices(config), *notices):
            logger.warning(notice)
        yield Session(target, group, output)
