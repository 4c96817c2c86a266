"""Images that are not plain 8-bit colour. The files are written by tifffile, OpenCV and Pillow."""

import re
import shlex

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from mindyolo import InputError
from mindyolo.cli.args import parse_flags
from mindyolo.cli.train import COMMAND
from mindyolo.config.load import load_config
from mindyolo.config.pixels import PixelMapping
from mindyolo.data.image_file import ImageError
from mindyolo.data.images import probe_image, read_image
from mindyolo.data.inference_sources import list_sources, probe_sources
from mindyolo.data.pixel_losses import pixel_warnings
from tests.running import TINY


def typed(flags):
    return PixelMapping.of(load_config(TINY, parse_flags(shlex.split(flags), COMMAND.flags)).data)


def read(path, flags=""):
    """As RGB."""
    pixels = read_image(str(path), mapping=typed(flags))
    assert probe_image(str(path), typed(flags))[:2] == pixels.shape[1::-1]
    return pixels[..., ::-1]


def warnings_of(path, flags=""):
    layout = probe_image(str(path), typed(flags)).layout
    unusual = {} if layout.is_plain else {layout: [str(path)]}
    return " ".join(message for _, message in pixel_warnings(unusual, typed(flags)))


def test_a_range_by_hand(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.float32([[-40, -20, 0, 31, 90, np.nan, np.inf]]))
    assert read(tmp_path / "a.tif", "--data.pixel_range -20,31")[0, :, 0].tolist() == [0, 0, 100, 255, 255, 0, 255]
    assert read(tmp_path / "a.tif", "--data.pixel_range image")[0, :, 0].tolist() == [0, 39, 78, 139, 255, 0, 255]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    dtype=st.sampled_from(["u1", "u2", ">u2", "i2", "u4", "f2", "f4", "f8"]),
    count=st.integers(3, 6),
    stored_as=st.sampled_from(["contig", "separate", "pages"]),
    compression=st.sampled_from([None, "zlib", "lzw"]),
    tile=st.sampled_from([None, (16, 16)]),
    random=st.randoms(use_true_random=False),
)
def test_any_tiff_gives_the_chosen_bands(tmp_path_factory, dtype, count, stored_as, compression, tile, random):
    values = np.random.default_rng(random.randrange(99)).integers(0, 256, (20, 30, count))
    stored = (values if stored_as == "contig" else values.transpose(2, 0, 1)).astype(dtype)
    planes = {} if stored_as == "pages" else {"planarconfig": stored_as}
    path = tmp_path_factory.mktemp("tiff") / "a.tif"
    tifffile.imwrite(path, stored, photometric="minisblack", compression=compression, tile=tile, **planes)
    bands = random.sample(range(count), 3)
    mapping = PixelMapping(pixel_range=[0, 255], bands=[band + 1 for band in bands])
    np.testing.assert_array_equal(read_image(str(path), mapping=mapping)[..., ::-1], values[..., bands])


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_thermal_images_are_said_to_be_flat_and_the_advised_range_restores_them(tmp_path, suffix, channels):
    scene = np.random.default_rng(0).integers(0, 256, (40, 50, channels))
    path = tmp_path / f"a.{suffix}"
    cv2.imwrite(str(path), (7000 + 2 * scene).astype(np.uint16))
    warning = warnings_of(path)
    assert "16-bit images, such as this one, become nearly flat in 8 bits (values 27 to 29)" in warning
    for flags in re.findall(r"--data\.pixel_range \S+", warning):
        np.testing.assert_allclose(read(path, flags)[..., ::-1], np.broadcast_to(scene, (40, 50, 3)), atol=1)
        assert warnings_of(path, flags) == ""
    assert "of their values outside data.pixel_range" in warnings_of(path, "--data.pixel_range 7000,7200")


def test_images_that_lose_nothing_get_no_warning_and_8_bits_ignore_the_range(tmp_path):
    scene = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
    cv2.imwrite(str(tmp_path / "full.png"), scene.astype(np.uint16) * 257)
    Image.fromarray(scene).convert("RGBA").save(tmp_path / "opaque.png")
    with tifffile.TiffWriter(tmp_path / "thumbnail.tif") as file:
        file.write(scene)
        file.write(scene[::4, ::4], subfiletype=1)
    assert [warnings_of(tmp_path / name) for name in ("full.png", "opaque.png", "thumbnail.tif")] == [""] * 3
    np.testing.assert_array_equal(read(tmp_path / "thumbnail.tif", "--data.pixel_range 7000,7600"), scene)


@pytest.mark.parametrize(
    ("name", "count", "loss"),
    [
        ("pages.tif", 5, "5 pages or frames, and only the first"),
        ("frames.png", 5, "5 pages or frames, and only the first"),
        ("channels.tif", 5, "5 channels, and only the first three"),
        ("infrared.tif", 4, "4 channels, and only the first three"),
        ("depth.png", 4, "4 channels, and only the first three"),
    ],
)
def test_unused_bands_are_named_and_can_be_chosen(tmp_path, name, count, loss):
    values = np.random.default_rng(0).integers(0, 256, (20, 30, count), np.uint8)
    path = tmp_path / name
    pages = [Image.fromarray(values[..., band]) for band in range(count)]
    if name.startswith(("pages", "frames")):
        pages[0].save(path, save_all=True, append_images=pages[1:])
    elif count == 4:
        Image.fromarray(values).save(path)
    else:
        tifffile.imwrite(path, values, photometric="minisblack", planarconfig="contig")
    warning = warnings_of(path)
    assert loss in warning
    (same,) = re.findall(r"--data\.bands \S+", warning)
    np.testing.assert_array_equal(read(path, same), read(path))
    assert warnings_of(path, same) == ""
    np.testing.assert_array_equal(read(path, "--data.bands 4,1,2"), values[..., [3, 0, 1]])
    with pytest.raises(ImageError, match=f"names band 9, but the image has only {count}"):
        read(path, "--data.bands 9")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_mapped_image_is_turned_as_a_plain_one(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    scene = np.random.default_rng(0).integers(0, 256, (20, 30), np.uint8)
    Image.fromarray(scene).save(tmp_path / f"plain.{suffix}", exif=exif)
    Image.fromarray(scene.astype(np.uint16) + 1000).save(tmp_path / f"deep.{suffix}", exif=exif)
    mapped = read(tmp_path / f"deep.{suffix}", "--data.pixel_range 1000,1255")
    np.testing.assert_array_equal(mapped, read(tmp_path / f"plain.{suffix}"))


@pytest.mark.parametrize(
    ("dtype", "words"), [("f4", "floating-point"), ("f8", "floating-point"), ("i2", "signed 16-bit")]
)
@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 3)])
def test_pixels_with_no_fixed_range_name_the_flag(tmp_path, dtype, words, shape):
    tifffile.imwrite(tmp_path / "a.tif", np.ones(shape, dtype), photometric="rgb" if shape[2:] else None)
    with pytest.raises(ImageError, match=f"its {words} pixels have no fixed range.*--data.pixel_range 0,1"):
        probe_image(str(tmp_path / "a.tif"))
    assert (read(tmp_path / "a.tif", "--data.pixel_range 0,1") == 255).all()


def test_arrays_and_pillow_images_are_mapped_as_their_file_is(tmp_path):
    path = tmp_path / "a.png"
    for shape in ((6, 8), (6, 8, 3)):
        cv2.imwrite(str(path), np.random.default_rng(0).integers(500, 900, shape, np.uint16))
        given = [cv2.imread(str(path), cv2.IMREAD_UNCHANGED), *([Image.open(path)] if len(shape) == 2 else [])]
        for mapping in (typed("--data.pixel_range 500,900"), typed("--data.pixel_range image --data.bands 3,1,1")):
            for pixels in probe_sources(list_sources(given), mapping).usable:
                np.testing.assert_array_equal(pixels, read_image(str(path), mapping=mapping))


@pytest.mark.parametrize(
    "flags", ["pixel_range 5,5", "pixel_range 5", "pixel_range auto", "pixel_range 0,inf", "bands 1,2", "bands 0"]
)
def test_a_wrong_mapping_is_refused(flags):
    with pytest.raises(InputError, match=f"data.{flags.split()[0]}"):
        typed(f"--data.{flags}")


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_damaged_tiff_ends_in_pixels_or_a_message(tmp_path, compression):
    path = tmp_path / "a.tif"
    tifffile.imwrite(
        path, np.ones((2, 9, 9, 5), "f4"), photometric="minisblack", planarconfig="contig", compression=compression
    )
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(150):
        damaged = whole[: rng.choice([len(whole), rng.integers(8, len(whole))])].copy()
        damaged[rng.integers(4, min(len(damaged), 300), 2)] = rng.integers(0, 256, 2)
        path.write_bytes(damaged.tobytes())
        try:
            assert read_image(str(path), mapping=PixelMapping(pixel_range="image")).shape[2] == 3
        except ImageError:
            refused += 1
    assert 0 < refused < 150


def test_one_image_of_a_wide_range_does_not_hide_the_flat_ones(tmp_path):
    scene = np.random.default_rng(0).integers(0, 256, (20, 30))
    paths = [str(tmp_path / f"{number}.png") for number in range(4)]
    for path, values in zip(paths, [scene * 257, *[7000 + scene] * 3], strict=True):
        cv2.imwrite(path, values.astype(np.uint16))
    ((path, message),) = pixel_warnings({probe_image(paths[0]).layout: paths}, PixelMapping())
    assert path == paths[1] and message.endswith("Pass --data.pixel_range image to stretch each image to 8 bits.")
