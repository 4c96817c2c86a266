"""Sets up a rank's loader: its workers, and the decoded images that it shares with the host's other ranks."""

import logging
import socket
from dataclasses import replace

import numpy as np

from mindyolo.config.schema import Config
from mindyolo.data.collate import Batch, BatchMaker
from mindyolo.data.image_cache import ImageCache, stored_bytes
from mindyolo.data.loader import SLOTS, Loader
from mindyolo.data.sampler import WINDOW_BATCHES, EpochOrder
from mindyolo.data.shared_memory import SharedMemory, free_memory
from mindyolo.distributed.host_group import HostGroup
from mindyolo.distributed.launcher_env import RankInfo
from mindyolo.errors import InputError
from mindyolo.runtime.host import core_share

logger = logging.getLogger(__name__)
_MOST_AUTO_WORKERS = 8
_RANK_BYTES = 6e9  # left for what each rank has yet to take: its graphs, batches and recent images


def worker_count(config: Config, rank_info: RankInfo) -> int:
    written = config.data.num_parallel_workers
    return min(core_share(rank_info), _MOST_AUTO_WORKERS) if written is None else written


def batches_in_memory(config: Config, rank_info: RankInfo) -> int:
    """How many large batches a rank's loader holds: those being made, their source images, and the recent images."""
    return 2 * worker_count(config, rank_info) * SLOTS + WINDOW_BATCHES + 1


def _images_to_keep(config: Config, room: np.ndarray, rank_info: RankInfo) -> int:
    free = free_memory()
    written = config.data.ram_cache
    if written and min(written * 1e9, room.sum()) > free:
        raise InputError(
            f"data.ram_cache is {written:g} GB, but this host has {free / 1e9:.1f} GB free. Lower it, or leave it out."
        )
    budget = max(free - _RANK_BYTES * rank_info.local_size, 0) / 2 if written is None else written * 1e9
    return int(np.searchsorted(room.cumsum(), budget, "right"))


def _hosts_shelf(config: Config, room: np.ndarray, group: HostGroup) -> ImageCache | None:
    """The first rank of each host makes it. A rank that cannot reach that one's memory does without."""
    hosts = group.all_gather(socket.gethostname())
    owner = hosts.index(hosts[group.rank])
    cache = None
    if owner == group.rank and (count := _images_to_keep(config, room, group.rank_info)):
        cache = ImageCache.with_room(room[:count])
    count, address = group.all_gather((cache.places, cache.memory.address()) if cache else (0, []))[owner]
    if count and not cache and (memory := SharedMemory.attach(address)):
        cache = ImageCache.with_room(room[:count], memory)
    group.all_gather(None)  # the owner holds its memory open until all have it
    return cache


def create_loader(
    config: Config, maker: BatchMaker, order: EpochOrder, start: tuple[int, int], group: HostGroup
) -> Loader:
    """`start` is the first batch's epoch and number, both from 0."""
    rank_info = group.rank_info
    images = maker.images
    workers = worker_count(config, rank_info)
    room = stored_bytes(images.split, images.longest)
    kept = _hosts_shelf(config, room, group)
    count, size = (kept.places, kept.size) if kept else (0, 0)
    # No place is filled anew while a batch that is still being made may need what it holds.
    places = (order.window + 1 + workers * SLOTS) * (order.batch_size // rank_info.size)
    recent = ImageCache.with_room(np.full(places, room.max()))
    spare = _RANK_BYTES / 2 * rank_info.local_size if config.data.ram_cache is None else 0
    logger.info("Keeping %s of %s decoded images in RAM (%.2g GB a host).", f"{count:,}", f"{len(room):,}", size / 1e9)
    maker = replace(maker, images=replace(images, kept=kept, recent=recent, spare=spare))
    threads = min(config.opencv_threads_num, max(core_share(rank_info) // max(workers, 1), 1))
    return Loader(maker, order.plans_from(*start, rank_info.rank, rank_info.size), workers, threads)


class Feed:
    """This rank's batches by their position in the run. It is quickest when they are asked for in order."""

    def __init__(self, config: Config, maker: BatchMaker, order: EpochOrder, position: int, group: HostGroup) -> None:
        self._loader = create_loader(config, maker, order, divmod(position, order.batches), group)
        self._order = order
        self._group = group
        self._next = position

    def batch_at(self, position: int) -> Batch:
        if position != self._next:
            order = self._order
            group = self._group
            self._loader.restart(order.plans_from(*divmod(position, order.batches), group.rank, group.size))
        self._next = position + 1
        return next(self._loader)

    def close(self) -> None:
        self._loader.close()
