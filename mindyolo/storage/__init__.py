"""Local folders and object stores behind one interface, and the copies that a run keeps of them."""

from mindyolo.addresses import in_cloud_job, is_remote
from mindyolo.storage.base import Entry, StorageError, Store, patiently
from mindyolo.storage.local import LocalStore
from mindyolo.storage.moxing import MoxingStore, real_moxing
from mindyolo.storage.s3 import S3Store, keys_in_environment


def open_store(address: str) -> Store:
    """Keys in the environment choose the S3 client. Without them moxing serves OBS, which in a job s3:// also means."""
    if not is_remote(address):
        return LocalStore()
    is_obs = address.lower().startswith("obs://") or in_cloud_job()
    if is_obs and not keys_in_environment() and (moxing := real_moxing()):
        return MoxingStore(moxing)
    return S3Store(is_obs)


__all__ = ["Entry", "StorageError", "Store", "open_store", "patiently"]
