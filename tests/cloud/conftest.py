import contextlib
import uuid

import pytest

from mindyolo.cloud.stores import base
from tests.cloud.serving import ENVIRONMENT, Bucket, Proxy, minio


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def bucket(s3_server, monkeypatch, tmp_path):
    """An empty bucket, which the product reaches through a proxy; and an empty disk."""
    port, client = s3_server
    with contextlib.closing(Proxy(port)) as proxy:
        place = {"S3_ENDPOINT": f"127.0.0.1:{proxy.server_port}", "S3_USE_HTTPS": "0"}
        for name, value in (ENVIRONMENT | place | {"MINDYOLO_CACHE_DIR": str(tmp_path / "disk")}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(base, "RETRY_DELAYS", (0.01, 0.01))
        yield Bucket(client, f"b{uuid.uuid4().hex[:12]}", proxy)
