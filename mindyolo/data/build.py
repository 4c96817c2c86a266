"""Creates a rank's dataloader: its workers, and the image cache that it shares with the host's other ranks."""

import functools
import logging
import socket
from dataclasses import replace

import numpy as np

from mindyolo.config.sections import DataConfig
from mindyolo.data.collate import BatchMaker
from mindyolo.data.image_cache import ImageCache, stored_bytes
from mindyolo.data.loader import SLOTS, DataLoader
from mindyolo.data.sampler import WINDOW_BATCHES, EpochOrder
from mindyolo.data.shared_memory import SharedMemory, free_memory
from mindyolo.distributed.host_group import HostGroup
from mindyolo.distributed.launcher_env import RankInfo
from mindyolo.errors import InputError
from mindyolo.runtime.host import core_share

logger = logging.getLogger(__name__)
_MAX_AUTO_WORKERS = 8
_RANK_BYTES = 6e9  # left for what each rank has yet to take: its graphs, batches and recent images


def worker_count(config: DataConfig, rank_info: RankInfo) -> int:
    if config.num_parallel_workers is None:
        return min(core_share(rank_info), _MAX_AUTO_WORKERS)
    return config.num_parallel_workers


def batches_in_memory(config: DataConfig, rank_info: RankInfo) -> int:
    """How many large batches a rank's loader holds: those being made, their source images, and the recent images."""
    return 2 * worker_count(config, rank_info) * SLOTS + WINDOW_BATCHES + 1


def _images_to_keep(gigabytes: float | None, sizes: np.ndarray, rank_info: RankInfo) -> int:
    """`sizes` has the bytes of each image."""
    free = free_memory()
    if gigabytes and min(gigabytes * 1e9, sizes.sum()) > free:
        raise InputError(
            f"data.ram_cache is {gigabytes:g} GB, but this host has {free / 1e9:.1f} GB free. "
            "Lower it, or leave it out."
        )
    budget = max(free - _RANK_BYTES * rank_info.local_size, 0) / 2 if gigabytes is None else gigabytes * 1e9
    return int(np.searchsorted(sizes.cumsum(), budget, "right"))


def _host_cache(gigabytes: float | None, sizes: np.ndarray, group: HostGroup) -> ImageCache | None:
    """The first rank of each host makes it. A rank that cannot reach that one's memory does without."""
    hosts = group.all_gather(socket.gethostname())
    owner = hosts.index(hosts[group.rank])
    count = _images_to_keep(gigabytes, sizes, group.rank_info) if owner == group.rank else 0
    cache = ImageCache.create(sizes[:count]) if count else None
    count, address = group.all_gather((count, cache.memory.address() if cache else []))[owner]
    if count and not cache:
        memory = SharedMemory.attach(address)
        cache = ImageCache.create(sizes[:count], memory) if memory else None
    group.all_gather(None)  # the owner holds its memory open until all have it
    return cache


def create_loader(
    config: DataConfig, maker: BatchMaker, order: EpochOrder, group: HostGroup, position: int = 0, max_threads: int = 1
) -> DataLoader:
    """`position` is the first batch, counted over the whole run. `max_threads` is for OpenCV in each worker."""
    rank_info = group.rank_info
    workers = worker_count(config, rank_info)
    sizes = stored_bytes(maker.images.split, maker.images.longest)
    kept = _host_cache(config.ram_cache, sizes, group)
    logger.info(
        "Keeping %s of %s decoded images in RAM (%.2g GB a host).",
        f"{kept.places if kept else 0:,}",
        f"{len(sizes):,}",
        kept.size / 1e9 if kept else 0,
    )
    # No place is filled anew while a batch that is still being made may need what it holds.
    places = (order.window + 1 + workers * SLOTS) * (order.batch_size // rank_info.size)
    recent = ImageCache.create(np.full(places, sizes.max()))
    spare = _RANK_BYTES / 2 * rank_info.local_size if config.ram_cache is None else 0
    maker = replace(maker, images=replace(maker.images, kept=kept, recent=recent, spare=spare))
    threads = min(max_threads, max(core_share(rank_info) // max(workers, 1), 1))
    plans_from = functools.partial(order.plans_from, rank=rank_info.rank, ranks=rank_info.size)
    return DataLoader(maker, plans_from, position, workers, threads)
