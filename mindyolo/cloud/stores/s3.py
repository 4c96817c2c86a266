"""OBS and S3 over the S3 protocol."""

import contextlib
import os
import re
import shutil
import urllib.parse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mindyolo.cloud.stores.base import Entry, StorageError, is_retryable, retry
from mindyolo.errors import InputError
from mindyolo.io.addresses import bucket_and_key

_KEY_NAMES = (
    ("OBS_ACCESS_KEY_ID", "OBS_SECRET_ACCESS_KEY", "OBS_SECURITY_TOKEN"),
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SECURITY_TOKEN"),
)
_OFF = ("0", "false", "no")
_HINTS = {
    403: " Check the keys, and their right to this bucket.",
    404: " Check the address and S3_ENDPOINT.",
    301: " Check S3_ENDPOINT: the bucket is in another region.",
}
CONNECTIONS = 32


def keys_in_environment(environment: Mapping[str, str] = os.environ) -> list[str | None]:
    """The key's id, its secret and any token; or nothing."""
    for names in _KEY_NAMES:
        key_id, secret, token = (environment.get(name) or None for name in names)
        if key_id and secret:
            return [key_id, secret, token]
    return []


def without_keys(text: str) -> str:
    """`text` with every key, token and signature replaced by dots."""
    for names in _KEY_NAMES:
        for name in names:
            if secret := os.environ.get(name):
                text = text.replace(secret, "...")
    return re.sub(r"(?i)(signature|credential|accesskeyid|token)([=:] ?)[^\s&,'\"]+", r"\1\2...", text)


def _addressing(obs_host: str) -> dict[str, str]:
    """OBS refuses a bucket in the path, except at an IP address or a bare name, which have no subdomains."""
    return {"addressing_style": "path" if re.fullmatch(r"[\d.]+|[^.]+", obs_host) else "virtual"}


def client_settings(is_obs: bool, environment: Mapping[str, str] = os.environ) -> dict[str, Any]:
    """Arguments for boto3's client; under `config`, those of its Config."""
    names = ("S3_ENDPOINT", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    endpoint = next(filter(None, map(environment.get, names)), None)
    keys = keys_in_environment(environment)
    if is_obs and not (endpoint and keys):
        raise InputError(
            "OBS needs either ModelArts' own moxing, or S3_ENDPOINT, OBS_ACCESS_KEY_ID and OBS_SECRET_ACCESS_KEY in "
            "the environment. Set those, or let the job map the address to a local folder."
        )
    if endpoint and "://" not in endpoint:
        scheme = "http" if environment.get("S3_USE_HTTPS", "").lower() in _OFF else "https"
        endpoint = f"{scheme}://{endpoint}"
    host = urllib.parse.urlsplit(endpoint or "").hostname or ""
    region = re.match(r"obs\.([\w-]+)\.", host)
    key_id, secret, token = keys or (None, None, None)
    return {
        "endpoint_url": endpoint,
        "region_name": region[1] if region else None,
        "verify": False if environment.get("S3_VERIFY_SSL", "").lower() in _OFF else None,
        "aws_access_key_id": key_id,
        "aws_secret_access_key": secret,
        "aws_session_token": token,
        "config": {
            "s3": _addressing(host) if is_obs or host.startswith("obs.") else None,
            "request_checksum_calculation": "when_required",  # OBS refuses the checksums that boto3 would add
            "response_checksum_validation": "when_required",
            "retries": {"total_max_attempts": 1},  # callers try again, the same way for every store
            "connect_timeout": 15,
            "max_pool_connections": CONNECTIONS,
        },
    }


@contextlib.contextmanager
def _as_storage_errors(address: str) -> Iterator[None]:
    from botocore import exceptions

    try:
        yield
    except exceptions.NoCredentialsError:
        message = f"{address}: no keys. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        raise StorageError(message, retryable=False) from None
    except Exception as error:
        # An upload wraps the error that holds the response.
        response = getattr(error, "response", None) or getattr(error.__context__, "response", None)
        if isinstance(response, dict) and "Error" in response:
            status = response["ResponseMetadata"]["HTTPStatusCode"]
            code = response["Error"].get("Code")
            retryable = is_retryable(status) or code == "RequestTimeout"
            hint = _HINTS.get(status, "")
            raise StorageError(f"{address}: the store answered {status} ({code}).{hint}", retryable) from None
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError | TimeoutError):
            raise  # of the local disk
        retryable = not isinstance(error, exceptions.ParamValidationError)
        raise StorageError(without_keys(f"{address}: {error}"), retryable) from None


class S3Store:
    def __init__(self, is_obs: bool) -> None:
        settings = client_settings(is_obs)
        try:
            import boto3
            from botocore.config import Config
        except ImportError:
            raise InputError('obs:// and s3:// addresses need boto3. Install it: pip install "boto3>=1.36".') from None
        try:
            config = Config(**settings.pop("config"))
            self._client = boto3.Session().client("s3", config=config, **settings)
        except Exception as error:
            raise InputError(without_keys(f"The S3 client cannot be set up: {error}. Check S3_ENDPOINT.")) from None

    def _page(self, address: str, **query: Any) -> dict[str, Any]:
        def attempt() -> dict[str, Any]:
            with _as_storage_errors(address):
                return self._client.list_objects(**query)

        return retry(attempt)

    def _objects(self, address: str, bucket: str, prefix: str) -> Iterator[dict[str, Any]]:
        """boto3's paginator cannot ask for a failed page again."""
        page = self._page(address, Bucket=bucket, Prefix=prefix)
        while True:
            items = page.get("Contents", [])
            yield from items
            marker = page.get("NextMarker")
            if not marker and items:
                marker = items[-1]["Key"]
            if not (page.get("IsTruncated") and marker):
                return
            page = self._page(address, Bucket=bucket, Prefix=prefix, Marker=marker)

    def files(self, address: str) -> dict[str, Entry]:
        bucket, key = bucket_and_key(address)
        prefix = f"{key}/" if key else ""

        def entry(item: dict[str, Any]) -> Entry:
            return Entry(item["Size"], int(item["LastModified"].timestamp()))

        objects = self._objects(address, bucket, prefix)
        found = {item["Key"].removeprefix(prefix): entry(item) for item in objects if not item["Key"].endswith("/")}
        if found or not key:
            return found
        items = self._page(address, Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents", ())
        return {"": entry(items[0])} if items and items[0]["Key"] == key else {}

    def fetch(self, address: str, path: Path) -> None:
        bucket, key = bucket_and_key(address)
        start = path.stat().st_size if path.exists() else 0
        options = {"Range": f"bytes={start}-"} if start else {}
        with _as_storage_errors(address):
            response = self._client.get_object(Bucket=bucket, Key=key, **options)
            mode = "ab" if response.get("ContentRange") else "wb"  # a store may ignore the range
            with contextlib.closing(response["Body"]) as body, path.open(mode) as file:
                shutil.copyfileobj(body, file, 1 << 18)

    def put(self, path: Path, address: str) -> None:
        from boto3.s3.transfer import TransferConfig

        # With no threads of its own, so that a stalled upload cannot keep the process from ending.
        parts = TransferConfig(multipart_threshold=1 << 30, multipart_chunksize=1 << 27, use_threads=False)
        bucket, key = bucket_and_key(address)
        with _as_storage_errors(address):
            self._client.upload_file(str(path), bucket, key, Config=parts)

    def remove(self, address: str) -> None:
        bucket, key = bucket_and_key(address)
        with _as_storage_errors(address):
            self._client.delete_object(Bucket=bucket, Key=key)
