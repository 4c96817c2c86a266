"""A run whose folder is in a store: it works on this node's disk, and a mirror follows."""

import functools
import logging
import shutil
from collections.abc import Iterable
from pathlib import Path

from mindyolo.checkpoint.run_dir import RunFolder
from mindyolo.cloud.download import listing, place_of
from mindyolo.cloud.mirror import Mirror
from mindyolo.cloud.staging import node_folder
from mindyolo.cloud.stores import StorageError, open_store, retry
from mindyolo.config.schema import Config
from mindyolo.distributed.heartbeat import SLOW, Phase
from mindyolo.distributed.host_group import HostGroup
from mindyolo.errors import InputError, RunError
from mindyolo.io.addresses import is_remote, join

logger = logging.getLogger(__name__)
_AFTER_FAILURE = 20  # seconds for the store to take each of a failed run's last files


def on_this_disk(config: Config) -> Config:
    """`config` with a local `save_dir`; and with `resume` as `auto`, where that was the run's address."""
    if not is_remote(config.save_dir):
        return config
    save_dir = str(place_of(config.save_dir, node_folder(config, "runs")))
    return config.model_copy(
        update={"save_dir": save_dir, "resume": "auto" if is_remote(config.resume) else config.resume}
    )


def upload_now(path: Path, address: str) -> None:
    try:
        retry(functools.partial(open_store(address).put, path, address))
    except StorageError as error:
        raise RunError(f"{path} could not be uploaded to {error}") from None


def output_root(config: Config) -> Path:
    """Where a command other than training writes. For a remote `save_dir`, that is apart from the runs' copies."""
    if is_remote(config.save_dir):
        return place_of(config.save_dir, node_folder(config, "outputs"))
    return Path(config.save_dir).expanduser()


def output_folder(config: Config, reuse: bool) -> Path:
    """The folder of that `name`, or a new one that is named after this moment. Only with `reuse` may it hold files."""
    if not config.name:
        return RunFolder.timestamped(output_root(config)).path
    folder = output_root(config) / config.name
    address = shown(config, folder) if is_remote(config.save_dir) else ""
    names = set(listing(open_store(address), address)) if address else {path.name for path in folder.glob("*")}
    if folder.is_file() or "cfg.yaml" in names or (names and not reuse):
        cause = "holds a training run" if "cfg.yaml" in names else "is not empty"
        raise InputError(
            f"{address or folder} {cause}, and its files would be mixed up or lost. Choose another --name."
        )
    if address:  # what an earlier command left here is not in the store, or is made again
        shutil.rmtree(folder, ignore_errors=True)
    return folder


def deliver(config: Config, files: Iterable[Path]) -> None:
    """Upload files that were written for a remote `save_dir`."""
    for path in files if is_remote(config.save_dir) else ():
        upload_now(path, shown(config, path))


def shown(config: Config, path: Path) -> str:
    """Where the user finds a file that was written for `save_dir`."""
    if not is_remote(config.save_dir):
        return str(path)
    root = output_root(config)
    return join(
        config.save_dir, str(path.relative_to(root if path.is_relative_to(root) else on_this_disk(config).save_dir))
    )


class Uploads:
    """This rank's part: on rank 0 the run's folder, and elsewhere the rank's log. It does nothing for a local run."""

    def __init__(self, config: Config, group: HostGroup) -> None:
        self._config = config
        self._group = group
        self._mirror: Mirror | None = None

    def restore(self, folder: RunFolder) -> None:
        config = self._config
        group = self._group
        if not is_remote(config.save_dir):
            return
        address = shown(config, folder.path)
        self._mirror = Mirror(open_store(address), address, folder, None if group.is_leader else folder.log(group.rank))
        self._mirror.others = {folder.log(rank) for rank in range(group.size) if rank != group.rank}
        if group.is_leader:
            self._mirror.check_writable()
        try:
            self._mirror.restore(fetch=bool(config.resume))
        except OSError as error:
            raise RunError(f"{address} cannot be copied to {folder.path}: {error.strerror}.") from None
        if group.is_leader and not config.resume and folder.holds_run():
            raise InputError(
                f"{address} already holds a run. Continue it with --resume auto, or choose another --name."
            )
        if group.is_leader and is_remote(config.resume) and not folder.holds_run():
            raise InputError(f"{address} holds no run to resume. Check the address.")

    def start(self) -> None:
        if self._mirror:
            self._mirror.start()

    def finish(self) -> None:
        """Every rank calls it. No rank returns before all have uploaded."""
        if self._mirror:
            self._mirror.finish(
                self._config.upload_timeout, lambda: self._group.heartbeat("uploading", SLOW, Phase.SAVING)
            )
            self._group.all_gather(None)

    def close(self) -> None:
        """A run that has failed still sends what it has saved."""
        if self._mirror:
            try:
                self._mirror.finish(min(self._config.upload_timeout, _AFTER_FAILURE))
            except RunError as error:
                logger.warning("%s", error)
