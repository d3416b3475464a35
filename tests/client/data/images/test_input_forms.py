"""Models and data in unusual forms give the plain audit, or are named for what they are."""

import contextlib
import io
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from PIL import Image

import weaklink
from support import DEMO_CLASSES, DEMO_MODEL, by_row, demo_with, write_folders
from weaklink.data.images import image_files
from weaklink.data.images.flat import unflatten
from weaklink.data.images.geometry import fit
from weaklink.data.images.pixels import InputFormat, decode
from weaklink.data.schema import Preprocessing
from weaklink.data.sources.dataset import Dataset
from weaklink.data.sources.folders import read_folders
from weaklink.progress import Reporter

pytestmark = pytest.mark.usefixtures("quick_analyses")

RGB = InputFormat((3, 0, 0), 0, "float32")
# Images that reach the model otherwise would flip otherwise in any layer, and these cost least.
QUICK = {"holdout": 0, "layers": ["relu3", "relu4"], "images": False}
NOISE = np.random.default_rng(0).integers(0, 256, (9, 14, 3), np.uint8)


@pytest.fixture(scope="module")
def data(fashion):
    return fashion[0][:60], fashion[1][:60]


@pytest.fixture
def folder(data, tmp_path):
    return write_folders(tmp_path / "data", *data, DEMO_CLASSES)


def assert_plain(audit, plain_flips):
    """Require the flips of the plain audit, in the layers that this one swept."""
    tensors = {layer.tensor for layer in audit.layers}
    expected = {flip for flip in plain_flips if flip[1] in tensors}
    assert len(expected) > 20
    assert by_row(audit) == expected


def assert_predicted_as(audit, model, inputs, tolerance):
    """Require each image's prediction and confidence to be those of a plain run on `inputs`."""
    session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    rows = [int(Path(image).stem) for image in audit.images["image"].to_pylist()]
    assert sorted(rows) == list(range(len(inputs)))
    scores = np.array([session.run(None, {name: inputs[row][None]})[0][0] for row in rows])
    top = np.exp(scores).max(axis=1) / np.exp(scores).sum(axis=1)
    assert audit.images["prediction"].to_pylist() == scores.argmax(axis=1).tolist()
    assert audit.images["confidence"].to_numpy() == pytest.approx(top, abs=tolerance)


@pytest.mark.parametrize(
    ("before", "takes"),
    [
        ("image = Reshape(x, any)", "float[N, 784] x"),
        ("image = Reshape(x, single)", "float[784] x"),
        ("image = Reshape(x, single)", "float[28, 28] x"),
        ("f = Cast<to = 1>(x)\n t = Transpose<perm = [2, 0, 1]>(f)\n u = Unsqueeze(t, zero)\n image = Div(u, top)", "uint8[H, W, 1] x"),
        ("image = Reshape(x, four)", "float[N, 1, 28, 28] x"),
        ("image = Reshape(x, four)", "float[4, 1, 28, 28] x"),
    ],
    ids=["flat", "flat, no batch", "no batch", "no batch, uint8", "baked batch", "fixed batch"],
)  # fmt: skip
def test_any_form_of_input_gives_the_plain_audit(
    client, data, plain_flips, tmp_path, before, takes
):
    shapes = {
        name: np.array([rows, 1, 28, 28])
        for name, rows in (("any", -1), ("single", 1), ("four", 4))
    }
    path = demo_with(
        tmp_path / "m.onnx", before, takes=takes, zero=np.array([0]), top=255.0, **shapes
    )
    layers = ["relu1", "relu4"]
    audit = client.audit(path, data, tmp_path / "out", holdout=0, layers=layers, images=False)
    assert_plain(audit, plain_flips)
    assert audit.summary.sweep.paths == ["cut"]
    assert client.visualize(path, audit.folder, steps=2)[0].image.size == (28, 28)
    pair = audit.dictionary.pairs()[0]
    assert client.steer(
        audit, pair.before, pair.after, data=data, export=tmp_path / "s.onnx", max_accuracy_loss=1
    ).after.moved


@pytest.mark.parametrize(
    "stored",
    [
        lambda x: x.reshape(60, -1),
        lambda x: (x / np.float32(255)).reshape(60, -1),
        lambda x: x.astype("f"),
        lambda x: x.astype("d")[..., None],
        lambda x: x.astype(np.uint16),
        lambda x: x.astype(np.uint16) * 257,
    ],
    ids=[
        "flat",
        "flat floats",
        "floats to 255",
        "floats, channels last",
        "8 of 16 bits",
        "16 bits",
    ],
)
def test_any_form_of_array_gives_the_plain_audit(client, data, plain_flips, stored):
    assert_plain(client.audit(DEMO_MODEL, (stored(data[0]), data[1]), **QUICK), plain_flips)


def test_preprocessing_is_applied_to_floats_that_are_pixels(client, data, plain_flips, tmp_path):
    path = demo_with(
        tmp_path / "m.onnx",
        "h = Mul(x, half)\n image = Add(h, half)",
        takes="float[N, 1, 28, 28] x",
        half=0.5,
    )
    for x in (data[0].astype("f"), data[0] / np.float32(255)):
        audit = client.audit(path, (x, data[1]), preprocess="symmetric", **QUICK)
        assert_plain(audit, plain_flips)


def test_a_table_of_pixels_gives_the_plain_audit(client, data, plain_flips, tmp_path):
    header = ",".join(["label", *(f"pixel{i}" for i in range(784))])
    np.savetxt(
        tmp_path / "t.csv",
        np.c_[data[1], data[0].reshape(60, -1)],
        "%d",
        ",",
        header=header,
        comments="",
    )
    assert_plain(client.audit(DEMO_MODEL, tmp_path / "t.csv", **QUICK), plain_flips)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_flat_colour_rows_are_read_in_their_own_order(data, axes):
    pictures = (data[0][..., None] * np.array([1, 0.8, 0.5])).astype(np.uint8)
    rows = pictures.transpose(axes).reshape(60, -1)
    dataset = unflatten(
        Dataset(list(map(str, range(60))), rows.__getitem__, None), RGB.sized((28, 28))
    )
    assert np.array_equal(dataset.item(5), pictures[5].transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("bits", "options"),
    [(12, {}), (12, {"scale": 1 / 4095}), (12, {"scale": 257 / 4095}), (10, {"preprocess": "unit", "bits": 10}), (14, {"preprocess": "unit"})],
)  # fmt: skip
def test_fewer_bits_in_16_bit_files(client, fashion, tmp_path, bits, options):
    top = 2**bits - 1
    labels = fashion[1][:100]
    values = (fashion[0][:100] / 255 * top).astype(np.uint16)
    folder = write_folders(tmp_path / "data", values, labels, DEMO_CLASSES)
    audit = client.audit(DEMO_MODEL, folder, **QUICK, **options)
    scaled = values[:, None] / np.float32(top)
    assert_predicted_as(audit, DEMO_MODEL, scaled, tolerance=1e-5)
    assert f"pixel / {top};" in audit.summary.reading.scaling.value


def test_16_bit_colour_keeps_all_its_bits():
    values = np.random.default_rng(0).integers(0, 4096, (5, 7, 3)).astype(">u2")

    def chunk(kind, content):
        return (
            struct.pack(">I", len(content))
            + kind
            + content
            + struct.pack(">I", zlib.crc32(kind + content))
        )

    lines = zlib.compress(b"".join(b"\0" + line.tobytes() for line in values))
    header = struct.pack(">IIBBBBB", 7, 5, 16, 2, 0, 0, 0)
    png = (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", lines) + chunk(b"IEND", b"")
    )
    assert np.array_equal(decode(png, RGB), values)


def tiff(*pages):
    first, *rest = map(Image.fromarray, pages)
    first.save(content := io.BytesIO(), "TIFF", save_all=True, append_images=rest)
    return content.getvalue()


def test_a_tiffs_pages_are_channels_or_depth_or_are_refused():
    planes = list(NOISE.transpose(2, 0, 1))
    assert np.array_equal(decode(tiff(*planes), RGB), NOISE)
    assert np.array_equal(decode(tiff(*planes), InputFormat((1, 0, 0, 0), 0, ""))[..., 0], planes)
    assert np.array_equal(decode(tiff(NOISE, NOISE[:4, :4]), RGB), NOISE)
    for pages in (planes[:2], [NOISE] * 3):
        with pytest.raises(ValueError, match=f"TIFF of {len(pages)} pages"):
            decode(tiff(*pages), RGB)


@pytest.mark.parametrize(
    ("start", "name"),
    [(bytes(128) + b"DICM", "DICOM"), (b"\0\0\0\x18ftypheic\0\0\0\0mif1", "HEIC")],
)
def test_other_image_formats_are_named(client, folder, start, name):
    (folder / "bag/scan").write_bytes(start + bytes(100))
    with pytest.raises(weaklink.InputError, match=rf"bag/scan \(it is {name}: .*convert"):
        client.audit(DEMO_MODEL, folder)


def test_onnx_runtimes_own_format_is_named(client, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    ort.InferenceSession(DEMO_MODEL, options, providers=["CPUExecutionProvider"])
    with pytest.raises(weaklink.InputError, match=r"\.ort format\. Give the \.onnx"):
        client.upload(tmp_path / "m.ort")


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photograph_is_ordinary(client, data, folder, monkeypatch):
    path = next(folder.glob("bag/*"))
    Image.open(path).resize((14200, 14200), Image.Resampling.NEAREST).save(path, "JPEG")
    limit = Image.MAX_IMAGE_PIXELS
    audit = client.audit(DEMO_MODEL, folder, preprocess="unit", **QUICK)
    (row,) = (x for x in audit.images.to_pylist() if x["image"] == f"bag/{path.name}")
    assert row["prediction"] == 8
    assert limit == Image.MAX_IMAGE_PIXELS
    monkeypatch.setattr(image_files, "MOST_PIXELS", 10**8)
    with pytest.raises(ValueError, match="202 megapixels, and the limit is 100"):
        decode(path.read_bytes(), RGB)


@pytest.mark.parametrize(
    "attributes",
    [
        'mode = "linear"',
        'mode = "linear", coordinate_transformation_mode = "align_corners"',
        'mode = "nearest", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"',
    ],
)
def test_images_of_many_sizes_get_the_resize_inside_the_model(client, data, tmp_path, attributes):
    before = f"r = Resize<{attributes}>(x, , , size)\n image = Div(r, top)"
    path = demo_with(
        tmp_path / "m.onnx",
        before,
        takes="float[1, 1, H, W] x",
        size=np.array([1, 1, 28, 28]),
        top=255.0,
    )
    images = [
        np.asarray(Image.fromarray(x).resize((31 + i, 90 - i))) for i, x in enumerate(data[0])
    ]
    audit = client.audit(path, (images, data[1]), **QUICK)
    assert_predicted_as(audit, path, [image[None].astype("f") for image in images], tolerance=0.01)
    assert audit.summary.reading.size.source == "the Resize inside the model"


def test_a_free_size_comes_from_imgsz_and_not_from_the_last_caller(client, data, tmp_path):
    before = 'image = Resize<mode = "linear">(x, , , size)'
    path = demo_with(
        tmp_path / "m.onnx",
        before,
        takes="float[1, 1, H, W] x",
        size=np.array([1, 1, 28, 28]),
        metadata={"imgsz": "[56, 56]"},
    )
    first = list(client.upload(path).info.image_shape)
    assert client.audit(path, data, sample=2, **QUICK).summary.settings.input_shape == (1, 56, 56)
    assert list(client.upload(path).info.image_shape) == first == [1, 224, 224]


def test_pillows_limit_returns_when_the_last_of_overlapping_images_closes():
    limit = Image.MAX_IMAGE_PIXELS
    with contextlib.ExitStack() as first, contextlib.ExitStack() as second:
        first.enter_context(image_files.open_image(tiff(NOISE)))
        second.enter_context(image_files.open_image(tiff(NOISE)))
        first.close()
        assert Image.MAX_IMAGE_PIXELS is None
    assert limit == Image.MAX_IMAGE_PIXELS


def test_padding_keeps_the_whole_image():
    padded = fit(np.full((10, 20, 3), 9, np.uint8), (8, 8), Preprocessing(name="raw", pad=True))
    assert padded[..., 0].tolist() == [[0] * 8] * 2 + [[9] * 8] * 4 + [[0] * 8] * 2


@pytest.mark.parametrize(
    "name", ["{}_mask.png", "{}_mask_1.png", "masks/{}.png", "{}_outline.png", "{}.bmp"]
)
def test_masks_among_the_images_are_left_out(data, folder, name):
    expected = read_folders(folder, Reporter(), True).ids
    for file in list(folder.glob("*/*")):
        mask = file.parent / name.format(file.stem)
        mask.parent.mkdir(exist_ok=True)
        Image.fromarray((np.asarray(Image.open(file)) > 40).astype(np.uint8) * 255).save(mask)
    assert read_folders(folder, reporter := Reporter(), True).ids == expected
    assert reporter.notes[0].startswith("Left out 60 masks")


def test_classes_may_be_named_like_documents_masks_and_splits(data, tmp_path):
    names = ["license", "README", "train", "mask", "no_mask", "notes.txt", "g", "h", "i", "j"]
    folder = write_folders(tmp_path / "data", *data, names)
    (folder / "LICENSES").mkdir()
    (folder / "LICENSES/mit.txt").touch()
    dataset = read_folders(folder, Reporter(), True)
    assert len(dataset) == 60
    assert dataset.label_names == sorted(names)


@pytest.mark.parametrize("options", [{}, {"trust_labels": True}, {"classes": DEMO_CLASSES}])
def test_a_root_of_splits_is_named(client, folder, tmp_path, options):
    for split in ("train", "valid", "test"):
        shutil.copytree(folder, tmp_path / "root" / split)
    with pytest.raises(weaklink.InputError, match="one folder further down"):
        client.audit(DEMO_MODEL, tmp_path / "root", **options)


def test_copies_of_an_image_share_a_side_of_the_holdout(client, folder):
    for file in list(folder.glob("*/*")):
        Image.open(file).save(file.with_name(f"copy of {file.stem}.bmp"))
    images = client.audit(DEMO_MODEL, folder, **QUICK | {"holdout": 0.3}).images.to_pylist()
    sides = {
        side: {x["image"][-8:-4] for x in images if x["split"] == side}
        for side in ("swept", "held_out")
    }
    assert len(images) == 120
    assert not sides["swept"] & sides["held_out"]
    assert 10 <= len(sides["held_out"]) <= 26


@pytest.mark.parametrize("gap", [None, float("nan")])
def test_a_missing_label_is_not_a_class(client, data, gap):
    labels = [DEMO_CLASSES[label] for label in data[1]]
    labels[7] = gap
    for source in ((data[0], labels), list(zip(data[0], labels, strict=True))):
        with pytest.raises(weaklink.InputError, match="Row 7 has no label"):
            client.audit(DEMO_MODEL, source)
