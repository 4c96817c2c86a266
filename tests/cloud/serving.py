"""A real S3 server on loopback, and a proxy before it that fails on demand."""

import contextlib
import http.client
import http.server
import os
import subprocess
import threading
import time

import boto3
import botocore

from mindyolo.runtime.host import free_port
from tests.running import program

KEY = "test-key-id"
SECRET = "test-secret-5f1d0c"
ENVIRONMENT = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.devnull, "NO_PROXY": "127.0.0.1"}
ENVIRONMENT |= {"AWS_SHARED_CREDENTIALS_FILE": os.devnull, "OBS_ACCESS_KEY_ID": KEY, "OBS_SECRET_ACCESS_KEY": SECRET}


@contextlib.contextmanager
def minio(folder):
    """Yields its port, and a client that goes to it directly."""
    port = free_port()
    settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "UPDATE": "off", "BROWSER": "off"}
    command = [program("minio"), "server", "--quiet", "--address", f"127.0.0.1:{port}", "--certs-dir", folder / "certs"]
    environment = os.environ | {f"MINIO_{name}": value for name, value in settings.items()} | {"MINIO_CI_CD": "on"}
    with subprocess.Popen([*command, folder / "objects"], env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "region_name": "us-east-1"}
            config = botocore.config.Config(proxies={}, max_pool_connections=16)
            client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}", config=config, **keys)
            for _ in range(300):
                with contextlib.suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                    client.list_buckets()
                    break
                time.sleep(0.2)
            yield port, client
        finally:
            server.kill()


class Proxy(http.server.ThreadingHTTPServer):
    """`fault(method, path)` may give a status to answer with, "cut" for half of a download, or "stall"."""

    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target = port
        self.fault = lambda method, path: None
        self.seen = []
        self.stalled = threading.Event()
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def requests(self, method, part=""):
        return [each for each in self.seen if each[0] == method and part in each[1]]

    def handle_error(self, *request):
        """Clients are killed on purpose."""

    def close(self):
        self.released.set()
        self.shutdown()
        self.server_close()


class _Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        proxy = self.server
        length = int(self.headers.get("Content-Length", 0))
        proxy.seen.append((self.command, self.path, self.headers.get("Range")))
        fault = proxy.fault(self.command, self.path)
        content = self.rfile.read(length // 2 if fault == "stall" else length)
        status = fault
        headers = {}
        body = b"<Error><Code>Planted</Code></Error>"
        if not isinstance(fault, int):
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", proxy.target)) as server:
                server.request(
                    self.command, self.path, content, {k: v for k, v in self.headers.items() if k != "Expect"}
                )
                if fault == "stall":  # the server has half of the upload
                    proxy.stalled.set()
                    proxy.released.wait()
                    self.close_connection = True
                    return
                answer = server.getresponse()
                status = answer.status
                headers = dict(answer.getheaders())
                body = answer.read()
        self.send_response_only(status)
        headers.pop("Transfer-Encoding", None)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)
        self.close_connection = fault == "cut"

    do_GET = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *message):
        pass


class Bucket:
    def __init__(self, client, name, proxy):
        self.client = client
        self.name = name
        self.proxy = proxy
        self.url = f"obs://{name}"
        client.create_bucket(Bucket=name)

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)
        return f"{self.url}/{key}"

    def put_folder(self, key, folder):
        for path in filter(os.path.isfile, folder.rglob("*")):
            self.put(f"{key}/{path.relative_to(folder)}", path.read_bytes())
        return f"{self.url}/{key}"

    def names(self, key):
        found = self.client.list_objects_v2(Bucket=self.name, Prefix=f"{key}/").get("Contents", ())
        return sorted(item["Key"].removeprefix(f"{key}/") for item in found)

    def get_folder(self, key, folder):
        for name in self.names(key):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(self.client.get_object(Bucket=self.name, Key=f"{key}/{name}")["Body"].read())
        return folder
