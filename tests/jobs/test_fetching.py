"""Weights from a URL, against a server on loopback."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from mindyolo import InputError
from mindyolo.checkpoint.ckpt_io import write_ckpt
from mindyolo.checkpoint.weights import load_weights
from mindyolo.config.load import load_config, plain_settings
from mindyolo.jobs import weight_sources
from mindyolo.jobs.weight_sources import WeightSources
from tests.running import TINY, train


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `files`; the first `cuts` answers break off half way."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            content = server.files.get(self.path.partition("?")[0][1:])
            if content is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) // (2 if len(server.asked) <= server.cuts else 1)])

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files = {}
    server.asked = []
    server.cuts = 0
    server.url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("MINDYOLO_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("MINDYOLO_WEIGHTS_URL", server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def content(tmp_path):
    write_ckpt(tmp_path / "made.ckpt", {"ema.a.weight": np.arange(999, dtype=np.float32)})
    return (tmp_path / "made.ckpt").read_bytes()


def fetch(written, recipe=TINY):
    return WeightSources.of(load_config(recipe)).open_weights(written)


def test_many_ranks_download_once_and_a_broken_connection_is_tried_again(server, content):
    name = f"w-{hashlib.sha256(content).hexdigest()[:8]}.ckpt"
    server.files[name] = content
    server.cuts = 1
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(fetch, [f"{server.url}/{name}"] * 4))
    assert [weights.tensors["a.weight"][-1] for weights in found] == [998] * 4
    assert len(server.asked) == 2 and list(found[0].path.parent.iterdir()) == [found[0].path]


@pytest.mark.parametrize(
    ("name", "cuts", "message"),
    [
        ("absent.ckpt", 0, "could not be downloaded: HTTP Error 404"),
        ("w.ckpt", 3, "the connection ended after"),
        ("w-0123abcd.ckpt", 0, "is not the file that its name states"),
        ("page.ckpt", 0, r"page\.ckpt is an HTML page"),
    ],
)
def test_a_bad_download_is_explained_and_not_kept(server, content, tmp_path, name, cuts, message):
    server.files |= {"w.ckpt": content, "w-0123abcd.ckpt": content, "page.ckpt": b"<html>Sign in</html>"}
    server.cuts = cuts
    with pytest.raises(InputError, match=message) as caught:
        fetch(f"{server.url}/{name}?signature=secret")
    assert "secret" not in str(caught.value)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_date_is_no_checksum_and_an_address_must_be_one(server, content):
    server.files["best-20250131.ckpt"] = content
    assert fetch(f"{server.url}/best-20250131.ckpt").path.read_bytes() == content
    with pytest.raises(InputError, match="not valid"):
        fetch("http://[::1/w.ckpt")


def test_coco_asks_for_the_checkpoint_of_the_recipe_with_these_layers(server, tmp_path):
    (tmp_path / "mine.yaml").write_text("__BASE__: [yolo11s]\nimg_size: 320")
    for recipe in (tmp_path / "mine.yaml", "yolov4-silu", "yolov10l"):
        with pytest.raises(InputError, match="404"):
            fetch("coco", recipe)
    assert [path.partition("_")[0] for path in server.asked] == ["/yolov11s", "/yolov4-cspdarknet53", "/yolov10l"]
    assert "silu" in server.asked[1]
    with pytest.raises(InputError, match="No checkpoint of yolov8x6 is published"):
        fetch("coco", "yolov8x6")
    with pytest.raises(InputError, match="needs the layers of a shipped recipe"):
        fetch("coco")
    assert len(server.asked) == 3


def test_coco_weights_have_cocos_classes(server, content, monkeypatch):
    server.files["n.ckpt"] = content
    monkeypatch.setattr(weight_sources, "read_yaml", lambda path: {"yolov5n": f"{server.url}/n.ckpt"})
    assert fetch("coco", "yolov5n").names[:2] == ["person", "bicycle"]


@pytest.mark.slow
def test_a_run_starts_from_a_url_and_downloads_nothing_unasked(server, shapes, tmp_path):
    first = train(shapes, tmp_path / "a", epochs=1, limit_train_batches=1)
    assert server.asked == []
    server.files["best.ckpt"] = first.weights.read_bytes()
    url = f"{server.url}/best.ckpt"
    second = train(shapes, tmp_path / "b", epochs=1, limit_train_batches=1, weight=url, freeze=[0])
    stems = [load_weights(run.weights).tensors["model.model.0.conv.weight"] for run in (first, second)]
    np.testing.assert_array_equal(*stems)
    assert plain_settings(load_config(second.folder / "cfg.yaml"))["weight"] == url
