"""Activation maximization and class maps."""

import numpy as np
import pytest
from PIL import Image

import weaklink
from pages import assert_usable, go
from support import DEMO_MODEL, run, write_model

RNG = np.random.default_rng(0)


def test_one_linear_kernel_has_the_optimum_that_algebra_gives(client, tmp_path):
    w = RNG.normal(size=(2, 3, 4, 4))
    penalty = 0.7
    text = "g (float[N, 3, 4, 4] x) => (float[N, 2] y) { c = Conv(x, w)\n a = Relu(c)\n f = Flatten(a)\n y = MatMul(f, h) }"
    model = write_model(tmp_path / "m.onnx", text, w=w, h=np.eye(2))
    options = {
        "plain": True,
        "l2": penalty,
        "variation": 0,
        "shift": 0,
        "preprocess": "unit",
        "steps": 400,
    }
    drawings = client.visualize(model, channels=[("a", 1), ("a", 0)], **options)
    assert np.stack([x.x for x in drawings]) == pytest.approx(w[::-1] / (2 * penalty), abs=0.01)


def test_a_class_map_weighs_each_channel_by_its_weight_in_the_head(client, tmp_path):
    text = "g (float[N, 3, 4, 5] x) => (float[N, 2] y) { c = Conv(x, w)\n a = Relu(c)\n p = GlobalAveragePool(a)\n f = Flatten(p)\n z = MatMul(f, h)\n y = Softmax(z) }"
    head = np.array([[1.0, 2], [0, -3], [4, 0.5]])
    x = RNG.random((2, 3, 4, 5), "f")
    model = client.upload(
        write_model(tmp_path / "m.onnx", text, w=np.eye(3)[..., None, None], h=head)
    )
    supporting, opposing = model.class_maps(x, 1, [[("a", 0), ("a", 2)], [("a", 1)]])
    assert supporting == pytest.approx((2 * x[:, 0] + 0.5 * x[:, 2]) / 20, abs=1e-6)
    assert opposing == pytest.approx(-3 * x[:, 1] / 20, abs=1e-6)
    assert model.grad_cam(x, 1) == pytest.approx(np.maximum(supporting + opposing, 0), abs=1e-6)


def test_the_command_writes_a_picture_for_each_target_in_the_order_asked(client, ready, tmp_path):
    options = (
        "--layer",
        "relu3",
        "--channel",
        9,
        2,
        "--channel",
        "4-5",
        "--class",
        "bag",
        "--preprocess",
        "unit",
    )
    assert run("visualize", DEMO_MODEL, "-o", tmp_path, *options).returncode == 0
    assert {Image.open(file).size for file in tmp_path.glob("*.png")} == {(28, 28)}
    x = np.load(tmp_path / "images.npz")["x"]
    model = client.upload(DEMO_MODEL)
    assert x.shape == (5, 1, 28, 28)
    assert x.min() >= 0
    assert x.max() <= 1
    drawn, real = (
        model.activations(images, "relu3").mean(axis=(2, 3)) for images in (x, ready[0][:500])
    )
    assert (drawn[range(4), [9, 2, 4, 5]] > np.quantile(real, 0.99, axis=0)[[9, 2, 4, 5]]).all()
    assert model.predict(x[4:]).argmax() == 8
    (alone,) = client.visualize(model, channels=[("relu3", 2)], preprocess="unit")
    assert np.abs(alone.x - x[1]).mean() < 0.02


def test_a_dead_channel_is_flagged(client, tmp_path):
    text = "g (float[N, 8, 8, 3] x) => (float[N, 2] y) { t = Transpose<perm = [0, 3, 1, 2]>(x)\n c = Conv(t, w)\n a = Relu(c)\n p = GlobalAveragePool(a)\n f = Flatten(p)\n y = MatMul(f, h) }"
    model = write_model(
        tmp_path / "m.onnx",
        text,
        w=np.array([[1.0, -1, -1], [0, 0, 0]])[..., None, None],
        h=np.eye(2),
    )
    with pytest.warns(weaklink.WeaklinkWarning, match=r"did not rise.*a\[1\]"):
        blue, _ = client.visualize(model, channels=[("a", 0), ("a", 1)], preprocess="caffe")
    # The model's first channel is blue, under this preset.
    assert np.asarray(blue.image).mean(axis=(0, 1)).argmax() == 2


@pytest.mark.usefixtures("quick_analyses")
def test_pictures_join_the_report_of_an_audit_or_of_concepts(client, ready, tmp_path, open_page):
    data = ready[0][:60], ready[1][:60]
    layers = ["relu3", "relu4"]
    audit = client.audit(DEMO_MODEL, data, tmp_path / "a", layers=layers)
    concepts = client.concepts(DEMO_MODEL, data, tmp_path / "c", layers=layers)
    weakest = client.visualize(DEMO_MODEL, audit.folder, steps=8)
    assert [(x.entry.layer, *x.entry.channels) for x in weakest] == audit.weakest.channels
    client.visualize(DEMO_MODEL, concepts.folder, concepts=[concepts.concepts[0].id], steps=8)
    assert any(trail.support for trail in concepts.trails)
    client.audit(DEMO_MODEL, data, audit.folder, layers=layers)
    assert (
        open_page(concepts.folder / "report.html").locator(".panel:visible .huge img").count() == 1
    )
    name = weakest[0].entry.name
    view = go(open_page(audit.folder / "report.html"), f"channel/{name}", name)
    assert view.get_by_alt_text("A picture drawn to excite").count() == 1
    client.visualize(DEMO_MODEL, tmp_path / "v", channels=[("relu2", 1)], data=data, steps=8)
    page = open_page(tmp_path / "v/report.html")
    assert page.locator("img").count() == 7
    assert_usable(page)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "caffe2_squeezenet_fp16", "cntk_mnist-8", "paddle_ocr_direction_fp16", "pytorch16_cifar10_alibaba",
        "pytorch17_cifar10_winml", "tf2onnx111_cifar10_nhwc_esp", "tflite2onnx_cifar10_resnet8", "winmltools_mnist_zipmap",
    ],
)  # fmt: skip
def test_every_float_export_can_be_drawn(client, real_data, name):
    options = {"size": (48, 192)} if "paddle" in name else {}
    preset = "raw" if name.startswith(("caffe2", "tf", "winml")) else "symmetric"
    (drawing,) = client.visualize(
        real_data / f"exports/{name}.onnx", for_classes=[1], steps=12, preprocess=preset, **options
    )
    assert drawing.entry.rose


@pytest.mark.slow
def test_a_segmentation_network_can_be_drawn(client, real_data):
    model = client.upload(real_data / "nuclei/unet.onnx")
    drawings = client.visualize(
        model, channels=[(model.layers[4].name, 0)], for_classes=[1], steps=3, preprocess="zscore"
    )
    assert [drawing.entry.rose for drawing in drawings] == [True, True]
    assert [drawing.x.std() for drawing in drawings] == pytest.approx([1, 1], abs=5e-4)


@pytest.mark.slow
def test_a_quantized_model_names_its_operators_and_still_gets_concepts(client, real_data):
    model = real_data / "exports/int8_qdq_engagement.onnx"
    x = RNG.normal(size=(6, 3, 96, 96)).astype("f")
    with pytest.raises(weaklink.InputError, match=r"no gradient.*DequantizeLinear, QuantizeLinear"):
        client.visualize(model, for_classes=[0], preprocess="imagenet")
    found = client.concepts(model, x, threshold=0, images=False)
    assert len(found.concepts) >= 8
    assert all(trail.support is None for trail in found.trails)
