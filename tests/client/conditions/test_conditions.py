"""Each condition does what its words say, and boxes and maps find their way back."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import scenes
from quick import start_of_audit
from support import write_model
from weaklink.audit.clean_run import decisions_on
from weaklink.conditions.catalogue import KINDS
from weaklink.conditions.changed import ChangedImages, inputs_from, levels_of
from weaklink.conditions.condition import (
    Condition,
    parse_condition,
    parse_conditions,
    usual_conditions,
)
from weaklink.errors import InputError

ROWS = np.arange(6)
MEAN = np.array([0.485, 0.456, 0.406])[:, None, None]
STD = np.array([0.229, 0.224, 0.225])[:, None, None]


def classifier(path, channels=3):
    text = f"""g (float[N, {channels}, 32, 32] x) => (float[N, 4] y) {{
        c = Conv(x, w)\n a = Relu(c)\n p = GlobalAveragePool(a)\n f = Flatten(p)
        y = Gemm(f, head) }}"""
    filters = np.random.default_rng(0).normal(size=(4, channels, 3, 3))
    return write_model(path, text, w=filters, head=np.eye(4) - 0.25)


def prepared(client, model, images, **options):
    setup, _ = start_of_audit(client, model, images, **options)
    return setup.data


@pytest.fixture
def photos(client, tmp_path):
    images = scenes.Scenes(len(ROWS)).write_images(tmp_path / "images")
    return prepared(client, classifier(tmp_path / "m.onnx"), images, preprocess="imagenet")


def as_jpeg(image, quality):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


PLAIN_FORMS = {
    "dark=0.4": lambda image: image * 0.4,
    "bright=2": lambda image: image * 2.0,
    "low_contrast=0.4": lambda image: image.mean() + 0.4 * (image - image.mean()),
    "blue_cast=0.2": lambda image: image * [0.8, 1, 1.2],
    "warm_cast=0.2": lambda image: image * [1.2, 1, 0.8],
    "grey": lambda image: np.asarray(Image.fromarray(image).convert("L").convert("RGB")),
    "blur=1.5": lambda image: ndimage.gaussian_filter(image * 1.0, (1.5, 1.5, 0)),
    "jpeg=10": lambda image: as_jpeg(image, 10),
    "shift=3": lambda image: ndimage.shift(image, (3, 3, 0), order=0, mode="nearest"),
    "bgr": lambda image: image[..., ::-1],
}


def test_each_change_acts_on_the_pixels_before_the_scaling(photos):
    for text, plain in PLAIN_FORMS.items():
        expected = np.stack([plain(image) for image in levels_of(photos, ROWS)]).clip(0, 255)
        inputs = ChangedImages(photos, parse_condition(text)).inputs.read(ROWS)
        levels = 255 * (inputs * STD + MEAN).transpose(0, 2, 3, 1)
        assert np.abs(levels - expected).max() < 0.51, text


def test_untouched_levels_give_the_clean_inputs(photos):
    assert np.array_equal(inputs_from(photos, levels_of(photos, ROWS)), photos.inputs.read(ROWS))


def test_every_usual_strength_changes_more_than_the_one_before(photos):
    clean = photos.inputs.read(ROWS)
    for kind in KINDS.values():
        if kind.why_not(photos):
            continue
        conditions = usual_conditions(kind, photos)
        changes = [ChangedImages(photos, x).inputs.read(ROWS) - clean for x in conditions]
        sizes = [np.abs(change).mean() for change in changes]
        assert np.all(np.diff([0, *sizes]) > 0), kind.name
        assert conditions == sorted(conditions, key=lambda condition: condition.severity)
        assert [parse_condition(str(condition)) for condition in conditions] == conditions


def test_an_images_noise_depends_on_the_seed_and_not_on_its_batch(photos):
    noisy = ChangedImages(photos, Condition("noise", 5))
    assert np.array_equal(noisy.levels([4])[0], noisy.levels(ROWS)[4])
    assert not np.array_equal(noisy.levels([4]), replace(noisy, seed=1).levels([4]))
    noise = noisy.levels(ROWS) - levels_of(photos, ROWS).astype(float)
    assert noise.std() == pytest.approx(5, rel=0.05)
    assert abs(np.corrcoef(noise[0].ravel(), noise[1].ravel())[0, 1]) < 0.1


def test_a_mistake_in_the_code_gives_what_that_code_would(photos):
    whole = Image.fromarray(photos.reader.pixels(0))
    squashed = ChangedImages(photos, Condition("squash")).levels([0])[0]
    assert np.array_equal(squashed, whole.resize((32, 32), Image.Resampling.BILINEAR))
    unnormalised = ChangedImages(photos, Condition("no_normalisation")).inputs.read([0])
    assert np.allclose(unnormalised, levels_of(photos, [0]).transpose(0, 3, 1, 2) / 255)


def test_deep_images_keep_their_depth(client, tmp_path):
    stored = np.random.default_rng(0).integers(0, 4096, (6, 32, 32), np.uint16)
    model = classifier(tmp_path / "m.onnx", channels=1)
    data = prepared(client, model, stored, preprocess="unit", bits=12)
    dark = ChangedImages(data, Condition("dark", 0.5)).inputs.read(ROWS)
    assert np.allclose(dark[:, 0], stored / 4095 / 2, atol=1e-6)
    applicable = [kind for kind in KINDS.values() if not kind.why_not(data)]
    assert {"bgr", "grey", "squash", "opencv_resize"}.isdisjoint(x.name for x in applicable)
    for kind in applicable:
        changed = ChangedImages(data, usual_conditions(kind, data)[-1])
        assert changed.inputs.read(ROWS).shape == (6, 1, 32, 32)
    with pytest.raises(
        InputError, match="bgr does not apply, since the model does not take colour"
    ):
        parse_conditions(["bgr"], data)


@pytest.mark.parametrize("text", ["shift=4", "scale=0.75", "scale=1.25", "squash"])
def test_a_moved_map_is_brought_back_to_its_objects(client, tmp_path, text):
    images = scenes.Scenes(len(ROWS)).write_images(tmp_path / "images")
    model = scenes.segmenter(tmp_path / "m.onnx")
    setup, _ = start_of_audit(client, model, images, preprocess="unit", fit="pad")
    clean = decisions_on(setup.model, setup.data, ROWS)
    changed = ChangedImages(setup.data, parse_condition(text))
    (moved,) = setup.subject.task.decide(setup.model, changed.inputs)
    back = list(map(changed.in_clean_frame, ROWS, moved, clean))

    def disagreement(decisions):
        return np.mean([a.pixels != b.pixels for a, b in zip(decisions, clean, strict=True)])

    assert disagreement(moved) > 0.03
    assert disagreement(back) < disagreement(moved) / 4


def test_a_moved_box_is_brought_back_to_its_object(client, tmp_path):
    images = scenes.Scenes(len(ROWS)).write_images(tmp_path / "images")
    model = scenes.detector(tmp_path / "m.onnx")
    setup, _ = start_of_audit(client, model, images, preprocess="unit", fit="letterbox")
    clean = decisions_on(setup.model, setup.data, ROWS)
    changed = ChangedImages(setup.data, Condition("shift", 8))
    (moved,) = setup.subject.task.decide(setup.model, changed.inputs)
    in_view = 0
    for row, before, after in zip(ROWS, clean, moved, strict=True):
        back = changed.in_clean_frame(row, after, before).boxes
        for box in before.boxes[before.boxes.max(axis=1) < 0.8]:
            in_view += 1
            assert np.abs(back - box).max(axis=1).min() < 0.01
    assert in_view >= 5


def test_a_name_alone_means_its_usual_strengths(photos):
    conditions = parse_conditions(["blur", " Blur = 1.0", "gray", "low-contrast=.5"], photos)
    assert list(map(str, conditions)) == [
        "blur=0.5",
        "blur=1",
        "blur=2",
        "grey",
        "low_contrast=0.5",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("blurr=2", "no condition 'blurr'. Did you mean blur?"),
        ("dark=40", "a number from 0 to 1, and not '40'. Write it as dark=0.4"),
        ("dark=0,4", "and not '0,4'"),
        ("blur=nan", "and not 'nan'"),
        ("blur=", "Write it as blur=1"),
        ("jpeg=7.5", "a whole number from 1 to 100"),
        ("bgr=1", "has no strength"),
    ],
)
def test_a_mistyped_condition_is_explained(text, message):
    with pytest.raises(InputError, match=message):
        parse_condition(text)
