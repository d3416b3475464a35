"""Config files give the pixels that transformers and timm give. `make verify` runs those libraries."""

import json

import numpy as np
import pytest
from PIL import Image

from weaklink import InputError
from weaklink.data.images.configs import declared_task
from weaklink.data.images.geometry import extent_in_input, fit, proportional_size
from weaklink.data.images.pixels import InputFormat
from weaklink.data.images.preprocessing import normalise, requested
from weaklink.data.schema import Preprocessing

PAD = {"do_pad": True, "pad_size": {"height": 64, "width": 96}}
IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
# A processor, its keys and an image's size; then the resized size, the input's pixel at which
# that starts, and the input's size.
GEOMETRIES = [
    ("Detr", {"size": {"shortest_edge": 64, "longest_edge": 200}}, (48, 96), (64, 128), (0, 0), (64, 128)),
    ("Detr", {"size": {"shortest_edge": 64, "longest_edge": 100}}, (97, 41), (100, 42), (0, 0), (100, 42)),
    ("Detr", {"size": 64, "max_size": 90}, (48, 96), (45, 90), (0, 0), (45, 90)),
    ("Detr", {"size": {"max_height": 64, "max_width": 64}} | PAD, (48, 96), (32, 64), (0, 0), (64, 96)),
    ("RTDetr", {"size": {"height": 40, "width": 40}} | PAD, (48, 96), (40, 40), (0, 0), (64, 96)),
    ("RTDetr", {"do_resize": False} | PAD, (48, 90), (48, 90), (0, 0), (64, 96)),
    ("Yolos", {"size": {"shortest_edge": 70, "longest_edge": 200}}, (48, 96), (64, 128), (0, 0), (64, 128)),
    ("MaskFormer", {"size": {"shortest_edge": 40, "longest_edge": 200}}, (48, 96), (64, 96), (0, 0), (64, 96)),
    ("Segformer", {"size": 40, "do_center_crop": True, "crop_size": 8}, (48, 96), (40, 40), (0, 0), (40, 40)),
    ("ViT", {"size": {"shortest_edge": 32}, "crop_pct": 0.5}, (48, 96), (32, 64), (0, 0), (32, 64)),
    ("CLIP", {"size": 35, "crop_size": 32}, (48, 48), (35, 35), (-1, -1), (32, 32)),
    ("CLIP", {"size": 35, "do_center_crop": None}, (48, 96), (35, 70), (0, 0), (35, 70)),
    ("ConvNext", {"size": 32}, (48, 95), (36, 71), (-2, -19), (32, 32)),
    ("ConvNext", {}, (48, 96), (384, 384), (0, 0), (384, 384)),
    ("MobileNetV2", {}, (48, 49), (256, 261), (-16, -18), (224, 224)),
    ("Bit", {"size": 24, "crop_size": 32}, (48, 96), (24, 48), (4, -8), (32, 32)),
    ("DPT", {"size": 40, "ensure_multiple_of": 14}, (48, 96), (42, 42), (0, 0), (42, 42)),
]  # fmt: skip
# A processor and its keys; then the mean, the deviation and the interpolation.
SCALINGS = [
    ("Detr", {}, *IMAGENET, "bilinear"),
    ("Segformer", {"image_std": [0.1, 0.2, 0.3]}, IMAGENET[0], [0.1, 0.2, 0.3], "bilinear"),
    ("RTDetr", {"image_mean": IMAGENET[0], "image_std": IMAGENET[1]}, [0], [1], "bilinear"),
    ("ConvNext", {}, [0.5], [0.5], "bicubic"),
    ("ViT", {"do_normalize": None}, [0], [1], "bilinear"),
    ("EfficientNet", {"rescale_offset": True}, [1.5], [0.25], "bicubic"),
]


@pytest.fixture
def read(tmp_path):
    def fields(processor, keys, **explicit):
        named = {"image_processor_type": f"{processor}ImageProcessor"} if processor else {}
        (tmp_path / "config.json").write_text(json.dumps(named | keys))
        return requested(tmp_path / "config.json", explicit)

    return fields


def noise(size):
    return np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)


def placed(values, corner, size):
    """[height, width, channels] on zeros, with whatever lies outside cut off."""
    margin = 400
    canvas = np.zeros((3 * margin, 3 * margin, values.shape[-1]))
    top, left = np.add(corner, margin)
    canvas[top : top + values.shape[0], left : left + values.shape[1]] = values
    return canvas[margin : margin + size[0], margin : margin + size[1]]


def resized_with_pillow(pixels, size, method):
    return np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling[method.upper()]))


@pytest.mark.parametrize(("processor", "keys", "own", "resized", "corner", "size"), GEOMETRIES)
def test_pixels_boxes_and_masks_lie_where_transformers_puts_them(read, processor, keys, own, resized, corner, size):  # fmt: skip
    fields = read(processor, keys)
    assert (fields.get("size") or proportional_size(own, fields["resize"])) == size
    how = Preprocessing(**fields)
    expected = resized_with_pillow(noise(own), resized, how.interpolation) / 255
    if how.pad:
        expected = placed((expected - how.mean) / how.std, corner, size)
    else:
        expected = (placed(expected, corner, size) - how.mean) / how.std
    ours = normalise(fit(noise(own), size, how), how, InputFormat((*size, 3), 2, "float32"))
    assert np.abs(ours - expected).max() < 1e-5

    edges = extent_in_input(own, size, how) * np.tile(size[::-1], 2)
    assert edges == pytest.approx([*corner[::-1], *np.add(corner, resized)[::-1]])
    nearest = how.model_copy(update={"interpolation": "nearest"})
    mask = fit(np.ones((*own, 1), np.float32), size, nearest, padding=9)
    assert np.array_equal(mask, 9 - 8 * placed(np.ones((*resized, 1)), corner, size))


@pytest.mark.parametrize(("processor", "keys", "mean", "std", "interpolation"), SCALINGS)
def test_an_omitted_key_takes_the_processors_own_default(read, processor, keys, mean, std, interpolation):  # fmt: skip
    fields = read(processor, keys)
    assert fields["mean"] == mean
    assert fields["std"] == std
    assert fields["interpolation"] == interpolation


def test_timm_and_older_records_round_a_crop_as_torchvision_does(read):
    timm = read("", {"input_size": [3, 32, 32], "crop_pct": 0.9, "mean": [0], "std": [1]})
    older = Preprocessing.model_validate_json('{"name": "c.json", "resize": 35}')
    for how in (Preprocessing(**timm), older):
        assert extent_in_input((48, 48), (32, 32), how) * 32 == pytest.approx([-2, -2, 33, 33])


def test_a_rule_is_the_same_after_a_record_is_saved(read):
    how = Preprocessing(**read("Yolos", {}))
    assert Preprocessing.model_validate_json(how.model_dump_json()) == how


def test_your_own_fit_replaces_a_configs_rule_and_its_padding(read):
    fields = read("Detr", PAD, fit="squash")
    assert not fields.keys() & {"resize", "pad", "pad_after_scaling"}
    assert fields["size"] == (64, 96)
    assert fields["mean"] == IMAGENET[0]


@pytest.mark.parametrize(
    ("processor", "keys", "is_reduced"),
    [
        ("Segformer", {"do_reduce_labels": True}, True),
        ("Segformer", {"reduce_labels": True}, True),
        ("Segformer", {"reduce_labels": True, "do_reduce_labels": False}, False),
        ("Segformer", {}, False),
    ],
)
def test_reduced_labels_are_declared(read, processor, keys, is_reduced):
    assert read(processor, keys).get("reduce_labels", False) == is_reduced


@pytest.mark.parametrize(
    ("processor", "keys", "cause"),
    [
        ("Sam", {}, "cannot reproduce the processor SamImageProcessor"),
        ("DPT", {"keep_aspect_ratio": True}, "cannot reproduce keep_aspect_ratio"),
        ("DPT", {"do_pad": True, "size_divisor": 50}, "size_divisor"),
        ("ViT", {"size": {"longest_edge": 64}}, "the size .*longest_edge"),
        ("ViT", {"size": {"height": 64, "widht": 64}}, r"size\.widht"),
        ("ViT", {"image_mean": ["grey"]}, r"image_mean\.0"),
        ("", {"do_rescale": True, "size_divisor": 32}, "size_divisor with no image_processor_type"),
        ("", {"input_size": [3, 8, 8], "mean": [0], "std": [1], "crop_mode": "border"}, "crop_mode border"),
        ("", {"id2label": {"0": "cat"}}, "names no image processor"),
    ],
)  # fmt: skip
def test_what_cannot_be_reproduced_is_refused_by_name(read, processor, keys, cause):
    with pytest.raises(InputError, match=cause):
        read(processor, keys)


@pytest.mark.parametrize(
    ("text", "task"),
    [
        ('{"problem_type": "multi_label_classification", "id2label": {"0": "a"},}', "multi-label"),
        ('{"problem_type": null, "id2label": {"0": "a"}}', None),
        ("cat\ndog", None),
    ],
)
def test_a_problem_type_counts_in_any_file_that_gives_class_names(tmp_path, text, task):
    (tmp_path / "config.json").write_text(text)
    assert declared_task(tmp_path / "config.json") == task


def test_the_models_own_config_names_the_processor_where_the_file_does_not(tmp_path):
    path = tmp_path / "preprocessor_config.json"
    path.write_text(json.dumps({"size": 224, "image_mean": [0.5], "image_std": [0.5]}))
    assert requested(path, {})["resize"] == (224, 224)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "resnet"}))
    assert requested(path, {})["resize"] == 256
