"""A run whose folder is in a store: it works on this node's disk, and a mirror follows."""

import logging

from mindyolo.checkpoint.run_dir import RunFolder
from mindyolo.cloud.mirror import Mirror
from mindyolo.cloud.save_dir import SaveDir
from mindyolo.cloud.stores import open_store
from mindyolo.distributed.heartbeat import SLOW, Phase
from mindyolo.distributed.host_group import HostGroup
from mindyolo.errors import InputError, RunError
from mindyolo.io.addresses import is_remote

logger = logging.getLogger(__name__)
_AFTER_FAILURE = 20  # seconds for the store to take each of a failed run's last files


class Uploads:
    """This rank's part: on rank 0 the run's folder, and elsewhere the rank's log. It does nothing for a local run."""

    def __init__(self, save_dir: SaveDir, timeout: float, group: HostGroup) -> None:
        self._save_dir = save_dir
        self._timeout = timeout
        self._group = group
        self._mirror: Mirror | None = None

    def restore(self, folder: RunFolder) -> None:
        resume = self._save_dir.run.resume
        group = self._group
        if not self._save_dir.is_remote:
            return
        address = self._save_dir.shown(folder.path)
        self._mirror = Mirror(open_store(address), address, folder, None if group.is_leader else folder.log(group.rank))
        self._mirror.others = {folder.log(rank) for rank in range(group.size) if rank != group.rank}
        if group.is_leader:
            self._mirror.check_writable()
        try:
            self._mirror.restore(fetch=bool(resume))
        except OSError as error:
            raise RunError(f"{address} cannot be copied to {folder.path}: {error.strerror}.") from None
        if not group.is_leader:
            return
        holds_run = self._mirror.found_progress or folder.holds_run()
        if holds_run and not resume:
            raise InputError(
                f"{address} already holds a run. Continue it with --resume auto, or choose another --name."
            )
        if is_remote(resume) and not (holds_run or self._mirror.found_false_start):
            raise InputError(f"{address} holds no run to resume. Check the address.")

    def start(self) -> None:
        if self._mirror:
            self._mirror.start()

    def finish(self) -> None:
        """Every rank calls it. No rank returns before all have uploaded."""
        if self._mirror:
            self._mirror.finish(self._timeout, lambda: self._group.heartbeat("uploading", SLOW, Phase.SAVING))
            self._group.all_gather(None)

    def close(self) -> None:
        """A run that has failed still sends what it has saved."""
        if self._mirror:
            try:
                self._mirror.finish(min(self._timeout, _AFTER_FAILURE))
            except RunError as error:
                logger.warning("%s", error)
