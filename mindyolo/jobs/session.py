"""What every job does first: join its ranks, and open the dataset."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mindyolo import __version__
from mindyolo.cloud.staging import local_data
from mindyolo.config.schema import Config
from mindyolo.config.warnings import retired_notices
from mindyolo.data.datasets import Dataset, open_dataset
from mindyolo.distributed.heartbeat import SLOW
from mindyolo.distributed.host_group import HostGroup
from mindyolo.distributed.init import start_job
from mindyolo.distributed.launcher_env import cloud_node, detect_rank_info
from mindyolo.errors import InputError
from mindyolo.io.logging import Output
from mindyolo.runtime.host import on_terminal
from mindyolo.runtime.ms import ms

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Session:
    target: str
    group: HostGroup
    output: Output

    def open_dataset(self, config: Config, splits: Sequence[str], names: Sequence[str] | None = None) -> Dataset:
        """Every rank reads its own host's copy; all copies must be the same."""
        data = local_data(config, self.group)
        self.group.heartbeat("reading the dataset", SLOW)
        dataset = open_dataset(data, splits=splits, names=names, single_cls=config.single_cls)
        own = [dataset.names, {name: split.fingerprint for name, split in dataset.splits.items()}]
        if own != self.group.broadcast(own):
            raise InputError("This host's copy of the dataset differs from rank 0's. Give every host the same files.")
        return dataset


@contextlib.contextmanager
def open_session(config: Config, notices: Sequence[str] = ()) -> Iterator[Session]:
    rank_info = detect_rank_info()
    if (len(config.devices) > 1 or ((node := cloud_node()) and node.count > 1)) and not rank_info.launcher:
        raise InputError("Several devices need a process each. Use the command line, or run this script under mpirun.")
    target, group = start_job(config, rank_info)
    with Output(group.is_leader, on_terminal(rank_info)) as output, group:
        output.set_level(config.log_level)
        ranks = f"{group.size} ranks" if group.size > 1 else "one rank"
        launcher = f" under {rank_info.launcher}" if rank_info.launcher not in ("", "devices") else ""
        logger.info("MindYOLO %s with MindSpore %s on %s, %s%s.", __version__, ms.__version__, target, ranks, launcher)
        for notice in (*retired_notices(config), *notices):
            logger.warning(notice)
        yield Session(target, group, output)
