"""Addresses in an object store (OBS, S3), and detection of a ModelArts job."""

import os
from collections.abc import Mapping

from mindyolo.errors import InputError

SCHEMES = ("obs://", "s3://")


def is_remote(address: object) -> bool:
    return str(address).lower().startswith(SCHEMES)


def join(address: str, name: str) -> str:
    return f"{address.rstrip('/')}/{name}"


def last_part(address: str) -> str:
    return address.rstrip("/").rpartition("/")[2]


def bucket_and_key(address: str) -> tuple[str, str]:
    scheme, _, rest = address.partition("://")
    bucket, _, key = rest.partition("/")
    if not bucket or ":" in bucket or "@" in bucket:  # the address is not shown, since it may hold an access key
        raise InputError(f"Write {scheme}:// addresses as {scheme}://BUCKET/PATH, and give keys in the environment.")
    return bucket, key.strip("/")


def in_cloud_job(environment: Mapping[str, str] = os.environ) -> bool:
    return any(environment.get(name) for name in ("MA_JOB_DIR", "MA_NUM_HOSTS", "VC_WORKER_HOSTS"))
