"""Local folders and object stores behind one interface."""

from mindyolo.cloud.stores.base import Entry, StorageError, Store, retry
from mindyolo.cloud.stores.local import LocalStore
from mindyolo.cloud.stores.moxing import MoxingStore, real_moxing
from mindyolo.cloud.stores.s3 import S3Store, keys_in_environment
from mindyolo.io.addresses import in_cloud_job, is_remote


def open_store(address: str) -> Store:
    """OBS uses moxing, unless the environment has keys for the S3 client. In a ModelArts job, s3:// also means OBS."""
    if not is_remote(address):
        return LocalStore()
    is_obs = address.lower().startswith("obs://") or in_cloud_job()
    if is_obs and not keys_in_environment():
        moxing = real_moxing()
        if moxing:
            return MoxingStore(moxing)
    return S3Store(is_obs)


__all__ = ["Entry", "StorageError", "Store", "open_store", "retry"]
