"""The channels that carry a condition's harm are named where they exist, and only there."""

import numpy as np
import pytest

import scenes
from support import quantized, write_model
from weaklink.command import DataCommand
from weaklink.conditions.changed import ChangedImages
from weaklink.conditions.condition import parse_condition
from weaklink.records.run_folder import RunFolder
from weaklink.stress.carriers import find_carriers
from weaklink.stress.carriers_words import carriers_sentences
from weaklink.subject.options import MaskOptions, TaskOptions

WIDTH = 48
BLUENESS = np.array([-1.0, 0, 1])
GREEN = np.array([0, 1.0, 0])


class Options(TaskOptions, MaskOptions):
    pass


class Opened(DataCommand):
    name = "open"
    options_type = Options
    folder_type = RunFolder
    labels = "graded"

    def run(self, subject, data, options):
        return subject, data, self.reporter


def traced(client, model, images, condition, harmed=None, **options):
    subject, data, reporter = client.run(Opened, model, images, preprocess="unit", **options)
    changed = ChangedImages(data, parse_condition(condition))
    harmed = np.arange(len(data.dataset)) if harmed is None else np.array(harmed, int)
    return find_carriers(subject, data, changed, harmed, seed=0, reporter=reporter)


def greys(count):
    """Makes light and dark images, which a blue cast sends to a third class."""
    rng = np.random.default_rng(0)
    labels = np.arange(count) % 2
    levels = 90 + 70 * labels[:, None, None, None] + rng.integers(0, 12, (count, 4, 4, 1))
    return np.repeat(levels, 3, axis=3).astype(np.uint8), labels


def cast_model(path, carrying, decoys=()):
    """Saves a classifier in whose first layer the `carrying` channels hand blueness to class 2.

    The decoys answer to blueness more strongly, and nothing reads them. Channel 0 sees the light.
    """
    first = np.tile(GREEN, (WIDTH, 1))
    first[list(carrying)] = BLUENESS
    first[list(decoys)] = 2 * BLUENESS
    # The second layer spreads the blueness over all of its channels but one.
    second = np.zeros((WIDTH, WIDTH))
    second[0, 0] = 1
    second[1:, list(carrying)] = 1 / len(carrying)
    head = np.zeros((3, WIDTH))
    head[:2, 0] = -10, 10
    head[2, 1:] = 40 / (WIDTH - 1)
    text = """g (float[N, 3, 4, 4] image) => (float[N, 3] scores) {
        c = Conv(image, first)
        a = Relu(c)
        d = Conv(a, second)
        b = Relu(d)
        p = GlobalAveragePool(b)
        f = Flatten(p)
        scores = Gemm<transB = 1>(f, head, bias)
    }"""
    weights = {"first": first[:, :, None, None], "second": second[:, :, None, None]}
    return write_model(path, text, head=head, bias=np.array([5.0, -5, -1]), **weights)


def test_planted_carriers_are_named_and_channels_that_only_change_are_not(client, tmp_path):
    model = cast_model(tmp_path / "m.onnx", [7, 20, 33], decoys=range(34, 48))
    found = traced(client, model, greys(500), "blue_cast=0.4")
    assert found.verdict == "few"
    assert set(found.channels) == {("a", 7), ("a", 20), ("a", 33)}
    assert found.proof.restored == 1
    assert found.proof.control < 0.2
    assert found.used_gradients
    assert found.passes <= 2 * 500
    assert "3 channels carry most of the harm of a blue cast" in carriers_sentences(found)[0]


def test_harm_that_every_channel_carries_is_spread(client, tmp_path):
    model = cast_model(tmp_path / "m.onnx", range(1, WIDTH))
    found = traced(client, model, greys(60), "blue_cast=0.4")
    assert found.verdict == "spread"
    assert "is spread over many channels" in carriers_sentences(found)[0]


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_quantized_model_is_searched_without_gradients(client, tmp_path, form):
    source = cast_model(tmp_path / "m.onnx", [7, 20], decoys=[40, 41])
    calibration = np.random.default_rng(0).random((16, 3, 4, 4), np.float32)
    calibration[0] = np.array([0.3, 0.5, 1])[:, None, None]
    model = quantized(tmp_path / "q.onnx", calibration, source, form)
    found = traced(client, model, greys(60), "blue_cast=0.4")
    assert (found.verdict, found.used_gradients) == ("few", False)
    assert {index for _, index in found.channels} == {7, 20}


def test_a_model_that_quantizes_as_it_runs_is_searched_too(client, tmp_path):
    """Its scales are scalars that depend on the image, which no gradient can pass."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    source = cast_model(tmp_path / "m.onnx", [7, 20])
    quantize_dynamic(source, tmp_path / "q.onnx", weight_type=QuantType.QUInt8)
    found = traced(client, tmp_path / "q.onnx", greys(60), "blue_cast=0.4")
    assert (found.verdict, found.used_gradients) == ("few", False)


@pytest.mark.filterwarnings("ignore::weaklink.WeaklinkWarning")
def test_the_colours_and_the_classes_own_channels_are_no_answer(client, tmp_path):
    text = """g (float[N, 3, 4, 4] image) => (float[N, 9] scores) {
        c = Conv(image, same)
        a = Relu(c)
        d = Conv(a, head)
        b = Relu(d)
        p = GlobalAveragePool(b)
        scores = Flatten(p)
    }"""
    head = np.random.default_rng(0).random((9, 3, 1, 1))
    model = write_model(tmp_path / "m.onnx", text, same=np.eye(3)[:, :, None, None], head=head)
    found = traced(client, model, greys(30)[0], "blue_cast=0.4", scores="scores", trust_labels=True)
    assert found.verdict == "no_layers"


@pytest.mark.parametrize("harmed", [[], range(5)])
def test_a_few_images_prove_nothing(client, tmp_path, harmed):
    found = traced(client, cast_model(tmp_path / "m.onnx", [7]), greys(30), "blue_cast=0.4", harmed)
    assert (found.verdict, found.channels) == ("too_few_images", [])


def test_copies_of_one_picture_cannot_both_choose_and_prove(client, tmp_path):
    copies = tuple(np.concatenate([part] * 10) for part in greys(4))
    found = traced(client, cast_model(tmp_path / "m.onnx", [7]), copies, "blue_cast=0.4")
    assert found.verdict == "too_few_images"


@pytest.mark.parametrize("build", [scenes.detector, scenes.segmenter, scenes.tagger])
def test_swapped_colours_are_traced_to_red_and_blue_for_every_task(client, tmp_path, build):
    images = scenes.Scenes(24).write_images(tmp_path / "images")
    found = traced(client, build(tmp_path / "m.onnx"), images, "bgr")
    assert (found.verdict, found.used_gradients) == ("few", True)
    assert {index for _, index in found.channels} == {0, 2}


def test_harm_that_only_shrinks_regions_is_traced_too(client, tmp_path):
    """The blur takes the corners off the squares, and every one of them is still found."""
    images = scenes.Scenes(24).write_images(tmp_path / "images")
    found = traced(client, scenes.segmenter(tmp_path / "m.onnx"), images, "blur=1")
    assert found.proof.images == 12
