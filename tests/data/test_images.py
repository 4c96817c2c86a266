import os
import pickle
import struct
import subprocess
import sys
import warnings
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from mindyolo.data.image_file import ImageError
from mindyolo.data.images import probe_image, read_image
from mindyolo.data.video import probe_video
from mindyolo.errors import InputError
from tests.data.datasets.making import exif, image, write
from tests.running import ROOT

RGB = (200, 100, 40)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_an_image_as_pillow_does(tmp_path, suffix, orientation):
    path = image(tmp_path / f"a.{suffix}", exif=exif(orientation), lossless=True, subsampling=0)
    with open(path, "rb") as file:
        expected = np.asarray(ImageOps.exif_transpose(Image.open(file)))[..., ::-1]
    pixels = read_image(str(path))
    assert pixels.shape == ((40, 20, 3) if orientation > 4 else (20, 40, 3))
    np.testing.assert_allclose(pixels.astype(int), expected, atol=3)
    assert probe_image(str(path))[:2] == pixels.shape[1::-1]


@pytest.mark.parametrize(
    ("mode", "form"),
    [
        *((mode, "JPEG") for mode in ("L", "RGB", "CMYK")),
        *((mode, "PNG") for mode in ("L", "LA", "RGBA", "P")),
        *((mode, "TIFF") for mode in ("L", "RGBA", "CMYK")),
        *(("RGB", form) for form in ("BMP", "WEBP", "GIF")),
    ],
)
def test_any_mode_under_any_suffix_becomes_bgr(tmp_path, mode, form):
    source = Image.new("RGB", (24, 16), RGB)
    (source.quantize() if mode == "P" else source.convert(mode)).save(tmp_path / "a.JPG", form)
    pixels = read_image(str(tmp_path / "a.JPG"))
    assert (pixels.shape, pixels.dtype, probe_image(str(tmp_path / "a.JPG"))[:2]) == ((16, 24, 3), np.uint8, (24, 16))
    assert pixels.flags.writeable
    np.testing.assert_allclose(pixels[8, 8].astype(int), [123] * 3 if mode.startswith("L") else RGB[::-1], atol=4)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_16_bits_keep_their_top_half(tmp_path, suffix, channels):
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), np.full((4, 6, channels), 0x8040, np.uint16))
    np.testing.assert_array_equal(read_image(str(tmp_path / f"a.{suffix}")), np.full((4, 6, 3), 0x80))


@pytest.mark.parametrize("reader", [probe_image, read_image])
@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "webp", "tif", "gif"])
def test_a_cut_file_is_refused_and_one_with_a_tail_is_not(tmp_path, reader, suffix):
    path = image(tmp_path / f"a.{suffix}", (120, 120))
    data = path.read_bytes()
    reader(str(write(path, data + b"notes of the camera" * 3)))
    with pytest.raises(ImageError, match=rf"a\.{suffix}: .*(truncated|not a whole)"):
        reader(str(write(path, data[: len(data) * 6 // 10])))


def test_a_thumbnails_end_marker_does_not_pass_for_the_images(tmp_path):
    data = image(tmp_path / "a.jpg", (120, 120), comment=image(tmp_path / "small.jpg").read_bytes()).read_bytes()
    for content in (data[:-3000], data[:-3000] + bytes(3000)):
        with pytest.raises(ImageError, match="truncated"):
            probe_image(str(write(tmp_path / "a.jpg", content)))


def test_a_damaged_exif_block_costs_nothing(tmp_path):
    path = image(tmp_path / "a.jpg", exif=b"Exif\0\0not a TIFF header")
    assert read_image(str(path)).shape == (20, 40, 3)


def png_header(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"


@pytest.mark.parametrize("reader", [probe_image, read_image])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "is gone"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (png_header(17_000), "over the limit of 268,435,456 pixels"),
        (png_header(90_000), "over the limit of 268,435,456 pixels"),
    ],
)
def test_an_unusable_file_is_named_with_the_cause(tmp_path, reader, content, message):
    if content is not None:
        write(tmp_path / "a.png", content)
    with pytest.raises(ImageError, match=rf"a\.png: .*{message}") as caught:
        reader(str(tmp_path / "a.png"))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_floating_point_pixels_are_refused(tmp_path):
    Image.new("F", (4, 4), 0.5).save(tmp_path / "a.tif")
    with pytest.raises(ImageError, match="no fixed range"):
        probe_image(str(tmp_path / "a.tif"))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "gif"])
@pytest.mark.parametrize("pillow_limit", [100, 500], ids=["Pillow would refuse", "Pillow would warn"])
@pytest.mark.filterwarnings("error")
def test_an_image_over_pillows_limit_is_read_and_pillow_is_left_as_it_was(tmp_path, monkeypatch, suffix, pillow_limit):
    path = str(image(tmp_path / f"a.{suffix}"))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillow_limit)
    filters = list(warnings.filters)
    assert probe_image(path)[:2] == (40, 20)
    assert read_image(path).shape == (20, 40, 3)
    assert pillow_limit == Image.MAX_IMAGE_PIXELS
    assert warnings.filters == filters


def test_importing_changes_neither_pillow_nor_opencvs_environment():
    program = """
import os, warnings
from PIL import Image
os.environ.pop("OPENCV_FFMPEG_LOGLEVEL", None)
limit = Image.MAX_IMAGE_PIXELS
import mindyolo.data.images, mindyolo.data.video
assert Image.MAX_IMAGE_PIXELS == limit
assert "PIL" not in str(warnings.filters)
assert "OPENCV_FFMPEG_LOGLEVEL" not in os.environ
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def test_a_damaged_video_gives_our_message_and_none_from_ffmpeg(tmp_path, monkeypatch, capfd):
    monkeypatch.delenv("OPENCV_FFMPEG_LOGLEVEL", raising=False)
    with pytest.raises(InputError, match=r"a\.mp4: the video is damaged"):
        probe_video(write(tmp_path / "a.mp4", b"\0\0\0\x18ftypmp42" + bytes(100)))
    assert "moov" not in "".join(capfd.readouterr())
    assert "OPENCV_FFMPEG_LOGLEVEL" not in os.environ
