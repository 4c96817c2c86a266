"""The three stores, and staging from them."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from mindyolo.cloud.download import listing, stage
from mindyolo.cloud.stores import StorageError, base, open_store
from mindyolo.cloud.stores.moxing import MoxingStore
from mindyolo.cloud.stores.s3 import S3Store, without_keys
from mindyolo.errors import InputError
from tests.cloud.moxing_stand_in import MoxFileReadException, MoxFileRespException, moxing
from tests.cloud.serving import ENVIRONMENT, KEY, SECRET


def staged(address, parent):
    store = open_store(address)
    return stage(store, address, listing(store, address), parent)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(params=["local", "moxing", "s3"])
def root(request, tmp_path, monkeypatch):
    if request.param == "s3":
        return request.getfixturevalue("bucket").url
    monkeypatch.setitem(sys.modules, "moxing", moxing(tmp_path / "obs"))
    monkeypatch.setattr("mindyolo.cloud.stores.keys_in_environment", list)
    return "obs://bucket" if request.param == "moxing" else str(tmp_path / "store")


def test_every_store_acts_alike(root, tmp_path):
    store = open_store(root)
    files = {"a b+猫.txt": b"one", "deep/er/empty": b"", "deep/two": b"22"}
    for name, content in (*files.items(), ("../set-2/other", b"x")):
        (tmp_path / "file").write_bytes(content)
        store.put(tmp_path / "file", f"{root}/set/{name}".replace("set/../", ""))
    assert contents(staged(f"{root}/set/", tmp_path / "copies")) == files
    assert staged(f"{root}/set/deep/two", tmp_path / "copies").read_bytes() == b"22"
    for _ in range(2):
        store.remove(f"{root}/set/deep/two")
    assert set(contents(staged(f"{root}/set", tmp_path / "copies"))) == set(files) - {"deep/two"}
    assert store.files(f"{root}/se") == {}
    with pytest.raises(StorageError) as failure:
        store.fetch(f"{root}/set/absent", tmp_path / "absent")
    assert not failure.value.retryable


@pytest.mark.slow
@pytest.mark.exhaustive
def test_1001_keys_with_folder_markers_are_copied_once_by_several_ranks(bucket, tmp_path):
    files = {f"images/{number}.txt": b"%d" % number for number in range(1001)}
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                bucket.put, [f"set/{name}" for name in (*files, "", "images/", "empty/")], [*files.values(), *[b""] * 3]
            )
        )
        (place,) = set(pool.map(staged, [f"{bucket.url}/set"] * 3, [tmp_path / "copies"] * 3))
    assert contents(place) == files and len(bucket.proxy.requests("GET", "/set/images/")) == 1001
    assert not list(place.parent.glob(".*"))
    faults = [None, 503]
    bucket.proxy.fault = lambda method, path: faults.pop(0) if faults else None
    bucket.proxy.seen = []
    assert listing(open_store(bucket.url), f"{bucket.url}/set").keys() == files.keys()
    assert ["marker=" in path for _, path, _ in bucket.proxy.seen] == [False, True, True]  # only the failed page again


def test_an_interrupted_copy_goes_on_within_a_file_and_a_changed_file_comes_again(bucket, tmp_path):
    large = os.urandom(1 << 22)
    address = f"{bucket.url}/set"
    bucket.put("set/large", large)
    bucket.put("set/small", b"1")
    bucket.proxy.fault = lambda method, path: "cut" if path.endswith("large") else None
    with pytest.raises(StorageError, match="set/large"):
        staged(address, tmp_path / "copies")
    assert not list(tmp_path.rglob("large"))
    bucket.proxy.fault = lambda method, path: None
    bucket.proxy.seen = []
    assert contents(staged(address, tmp_path / "copies")) == {"large": large, "small": b"1"}
    ((_, _, part),) = bucket.proxy.requests("GET", "/set/")
    assert int(part.removeprefix("bytes=").rstrip("-")) > len(large) / 2
    bucket.put("set/small", b"22")
    assert contents(staged(address, tmp_path / "copies"))["small"] == b"22"


def test_a_503_is_tried_again_and_a_403_is_not(bucket, tmp_path, monkeypatch):
    address = bucket.put("file", b"1")
    faults = [503, None, None, 503, 503]
    bucket.proxy.fault = lambda method, path: faults.pop(0) if faults else None
    assert staged(address, tmp_path / "copies").read_bytes() == b"1" and not faults
    monkeypatch.setenv("OBS_SECRET_ACCESS_KEY", "not-the-secret")
    bucket.proxy.seen = []
    with pytest.raises(InputError, match=r"answered 403 \(SignatureDoesNotMatch\)\. Check the keys"):
        staged(address, tmp_path / "copies")
    assert len(bucket.proxy.seen) == 1


@pytest.fixture
def faulty_moxing(tmp_path, monkeypatch):
    """Makes a store of three files, whose `method` raises each of `faults` for the file b. Returns its calls too."""
    monkeypatch.setattr(base, "RETRY_DELAYS", (0, 0))
    (tmp_path / "bucket").mkdir()
    for name in "abc":
        (tmp_path / "bucket" / name).write_text(name)

    def make(method, faults):
        module = moxing(tmp_path)
        calls = []
        sound = getattr(module.file, method)

        def faulty(address, *arguments):
            calls.append(address.rpartition("/")[2])
            if address.endswith("/b") and faults:
                raise faults.pop(0)
            return sound(address, *arguments)

        setattr(module.file, method, faulty)
        return MoxingStore(module), calls

    return make


@pytest.mark.parametrize("method", ["copy", "stat"])
@pytest.mark.parametrize("fault", [MoxFileReadException(), MoxFileRespException(503), MoxFileRespException(None)])
def test_moxing_repeats_only_the_request_that_failed(faulty_moxing, tmp_path, method, fault):
    store, calls = faulty_moxing(method, [fault, fault])
    place = stage(store, "obs://bucket", listing(store, "obs://bucket"), tmp_path / "copies")
    assert contents(place) == {"a": b"a", "b": b"b", "c": b"c"}
    assert [calls.count(name) for name in "abc"] == [1, 3, 1]


@pytest.mark.parametrize(("status", "error", "attempts"), [(403, InputError, 1), (503, StorageError, 3)])
def test_moxing_gives_up_and_names_the_file(faulty_moxing, status, error, attempts):
    store, calls = faulty_moxing("stat", [MoxFileRespException(status)] * 9)
    with pytest.raises(error, match="obs://bucket/b"):
        listing(store, "obs://bucket")
    assert calls.count("b") == attempts


@pytest.mark.parametrize(
    ("is_obs", "endpoint", "style", "url"),
    [
        (False, "http://minio.lab.example:9000", "", "http://minio.lab.example:9000/bkt/k"),
        (False, "http://minio.lab.example:9000", "virtual", "http://bkt.minio.lab.example:9000/k"),
        (False, "obs.north.example", "", "https://bkt.obs.north.example/k"),
        (True, "store.cloud.example", "", "https://bkt.store.cloud.example/k"),
        (True, "127.0.0.1:9000", "virtual", "https://127.0.0.1:9000/bkt/k"),
    ],
)
def test_only_obs_forces_the_bucket_into_the_host_name(tmp_path, monkeypatch, is_obs, endpoint, style, url):
    """The URL is only built. Nothing is sent."""
    (tmp_path / "config").write_text(f"[default]\ns3 =\n  addressing_style = {style}\n" if style else "")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("S3_ENDPOINT", endpoint)
    monkeypatch.setenv("OBS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("OBS_SECRET_ACCESS_KEY", SECRET)
    signed = S3Store(is_obs)._client.generate_presigned_url("get_object", {"Bucket": "bkt", "Key": "k"})
    assert signed.partition("?")[0] == url


@pytest.mark.parametrize("name", ["../up", "a//b", "a"])
def test_a_key_that_is_no_valid_file_name_is_refused(name):
    class Odd:
        def files(self, address):
            return dict.fromkeys((name, "a/c"), type("Entry", (), {"size": 1}))

    with pytest.raises(InputError, match="not a valid file name on a disk"):
        listing(Odd(), "s3://bucket/set")


def test_only_the_real_moxing_is_used_and_in_a_job_for_s3_addresses_too(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr("mindyolo.cloud.stores.keys_in_environment", list)
    monkeypatch.setattr("mindyolo.cloud.stores.s3.keys_in_environment", lambda environment: [])
    (tmp_path / "moxing.py").write_text("def run_model(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match="ModelArts' own moxing, or S3_ENDPOINT"):
        open_store("obs://bucket")
    monkeypatch.setitem(sys.modules, "moxing", moxing(tmp_path))
    monkeypatch.setattr("mindyolo.cloud.stores.in_cloud_job", lambda: True)
    assert isinstance(open_store("s3://bucket"), MoxingStore)
    del sys.modules["moxing"]


@pytest.mark.parametrize("endpoint", ["obs.cn-north-4.example.com", "https://obs.cn-north-4.example.com"])
def test_an_upload_to_obs_is_signed_for_its_region_and_has_no_checksum(endpoint, tmp_path, monkeypatch):
    """The request is caught before it is sent."""
    for name, value in (ENVIRONMENT | {"S3_ENDPOINT": endpoint}).items():
        monkeypatch.setenv(name, value)
    requests = []

    def catch(request, **details):
        requests.append(request)
        raise RuntimeError("not sent")

    store = S3Store(is_obs=True)
    store._client.meta.events.register("before-send.s3", catch)
    (tmp_path / "file").write_bytes(b"content")
    with pytest.raises(StorageError, match="not sent"):
        store.put(tmp_path / "file", "obs://bkt/a/k")
    (request,) = requests  # boto3 itself makes no second attempt
    assert request.url == "https://bkt.obs.cn-north-4.example.com/a/k"
    assert re.search(rf"Credential={KEY}/\d+/cn-north-4/s3/", request.headers["Authorization"].decode())
    assert not [name for name in request.headers if re.search("checksum|trailer|encoding", name.lower())]


def test_messages_lose_their_keys(monkeypatch):
    monkeypatch.setenv("SECRET_ACCESS_KEY", SECRET)
    assert without_keys(f"sk {SECRET} at /a?Signature=x1&b=2") == "sk ... at /a?Signature=...&b=2"
