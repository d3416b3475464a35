"""Masks as people save them give the same classes as plain ones."""

import io

import numpy as np
import pytest
from PIL import Image

from weaklink.data.images.pixels import InputFormat
from weaklink.data.masks.finding import find_masks
from weaklink.data.masks.reader import open_masks
from weaklink.data.masks.value_map import BINARY
from weaklink.data.masks.values import spelled
from weaklink.data.sources.dataset import Dataset
from weaklink.errors import InputError
from weaklink.progress import Reporter

VOC = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0), (128, 128, 0)], np.uint8)
BRIGHT = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255)], np.uint8)
TWO_CLASSES = ((0, 1, 1, 1), 2)


def with_palette(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(np.asarray(colours, np.uint8).tobytes())
    return image


def with_own_palette(mask, colours):
    """As a PNG optimiser leaves it: with only the colours that occur."""
    used, indices = np.unique(mask, return_inverse=True)
    return with_palette(indices.reshape(mask.shape), np.asarray(colours)[used])


def with_alpha(colours, alpha):
    alpha = np.broadcast_to(alpha, colours.shape[:2])
    return np.dstack([colours, alpha]).astype(np.uint8)


def once_jpeg(pixels, quality=75):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def white(mask):
    return np.uint8(255) * (mask > 0)


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(lambda mask: mask.astype(np.uint16), id="16 bits"),
        pytest.param(lambda mask: np.dstack([mask] * 3), id="grey as RGB"),
        pytest.param(lambda mask: np.dstack([mask] * 4), id="in all four channels"),
        pytest.param(lambda mask: with_alpha(mask, 255), id="opaque alpha"),
        pytest.param(lambda mask: with_alpha(0 * VOC[mask], mask), id="indices in the alpha"),
        pytest.param(lambda mask: mask[::2, ::2], id="half the size"),
        pytest.param(lambda mask: mask.repeat(3, axis=0).repeat(3, axis=1), id="enlarged"),
        pytest.param(lambda mask: 85 * mask, id="spread out"),
        pytest.param(lambda mask: with_palette(mask, BRIGHT), id="palette"),
        pytest.param(lambda mask: with_palette(3 - mask, VOC[::-1]), id="reordered palette"),
        pytest.param(lambda mask: with_own_palette(mask, VOC), id="a palette each"),
        pytest.param(
            lambda mask: with_own_palette(mask, np.indices((4, 3))[0]), id="grey palettes"
        ),
        pytest.param(lambda mask: VOC[mask], id="VOC colours"),
        pytest.param(lambda mask: with_alpha(VOC[mask], white(mask)), id="on transparent"),
    ],
)
def test_every_form_of_four_classes(drawn, segmenter, saved, read, form):
    found = read(segmenter(), masks=saved(map(form, drawn.masks)))
    assert np.array_equal(found.classes, drawn.masks)


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(lambda mask, _: white(mask), id="0 and 255"),
        pytest.param(lambda mask, _: mask > 0, id="1 bit"),
        pytest.param(lambda mask, _: np.uint16(65535) * (mask > 0), id="16 bits"),
        pytest.param(lambda mask, _: mask > 0 if mask.max() < 3 else white(mask), id="1 or 255"),
        pytest.param(lambda mask, _: BRIGHT[3 * (mask > 0)], id="blue on black"),
        pytest.param(lambda mask, _: with_alpha(0 * VOC[mask], white(mask)), id="black ink"),
        pytest.param(lambda mask, image: with_alpha(image, white(mask)), id="cut-out"),
        pytest.param(lambda mask, _: once_jpeg(white(mask), 50), id="once JPEG"),
    ],
)
def test_every_form_of_two_classes(drawn, segmenter, saved, read, form):
    found = read(segmenter(*TWO_CLASSES), masks=saved(map(form, drawn.masks, drawn.pixels)))
    assert np.array_equal(found.classes, drawn.masks > 0)


def discs(seed, classes, side):
    """Edges at every angle, which lie on no grid."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices((side, side)) / side
    mask = np.zeros((side, side), np.uint8)
    for label in range(1, classes):
        top, left = rng.uniform(0.2, 0.8, 2)
        mask[np.hypot(rows - top, columns - left) < rng.uniform(0.15, 0.25)] = label
    return mask


@pytest.fixture
def opened(tmp_path):
    def open_saved(masks, value_map=None, suffix="png"):
        for row, mask in enumerate(masks):
            Image.fromarray(mask).save(tmp_path / f"{row}.{suffix}")
        image = np.zeros((*masks[0].shape[:2], 3), np.uint8)
        dataset = Dataset([str(row) for row in range(len(masks))], lambda _: image, None)
        folders = [tmp_path] * len(masks)
        rgb = InputFormat((3, 0, 0), 0, "float32")
        return open_masks(dataset, folders, 4, rgb, value_map, Reporter())

    return open_saved


@pytest.mark.parametrize("blur", ["JPEG", "JPEG 40", "JPEG 100", "box", "bilinear", "lanczos"])
@pytest.mark.parametrize(
    ("colours", "values"),
    [
        (np.uint8([0, 255]), ["0", "255"]),
        (np.uint8([0, 128, 255]), ["0", "128", "255"]),
        (VOC[[0, 2, 1, 3]], ["0", "#008000", "#800000", "#808000"]),
    ],
)
def test_blurred_masks_are_restored(opened, blur, colours, values):
    large = [discs(seed, len(colours), 3 * 64) for seed in range(6)]
    truth = [mask[1::3, 1::3] for mask in large]
    if blur.startswith("JPEG"):
        blurred = [once_jpeg(colours[mask], int(blur[4:] or 75)) for mask in truth]
    else:
        method = Image.Resampling[blur.upper()]
        blurred = [np.asarray(Image.fromarray(colours[x]).resize((64, 64), method)) for x in large]
    masks = opened(blurred)
    assert list(map(spelled, masks.values)) == values
    assert np.mean([masks.places(row) == truth[row] for row in range(6)]) > 0.99


def test_near_colours_stay_apart_after_jpeg(opened):
    colours = np.uint8([(0, 0, 0), (0, 60, 100), (0, 80, 100)])
    masks = opened([colours[discs(seed, 3, 160)] for seed in range(3)], suffix="jpg")
    assert list(map(spelled, masks.values)) == ["0", "#003c64", "#005064"]


def test_a_thin_crack_survives_jpeg(opened):
    crack = np.eye(40, dtype=np.uint8)
    masks = opened([255 * crack] * 2, BINARY, "jpg")
    assert masks.values == [0, 255]
    assert np.array_equal(masks.places(0), crack)


def test_one_blurred_mask_takes_the_values_of_the_rest(opened):
    truth = [discs(seed, 2, 48) for seed in range(6)]
    masks = opened([once_jpeg(255 * truth[0]), *(255 * mask for mask in truth[1:])])
    assert masks.values == [0, 255]
    assert np.array_equal(masks.places(0), truth[0])


def test_class_indices_do_not_survive_jpeg(opened):
    with pytest.raises(InputError, match=r"too close together.*save them from their source as PNG"):
        opened([discs(seed, 4, 96) for seed in range(4)], suffix="jpg")


def test_thin_classes_and_numbered_objects_are_no_blur(opened):
    outlined = np.zeros((40, 40), np.uint8)
    for inset, value in enumerate([255, 2, 3, 1], start=8):
        outlined[inset:-inset, inset:-inset] = value
    numbered = np.zeros((40, 40), np.uint8)
    numbered[::2, ::4] = np.arange(1, 201).reshape(20, 10)
    for mask in (outlined, numbered):
        masks = opened([mask])
        assert np.array_equal(np.array(masks.values)[masks.places(0)], mask)


def test_a_blue_is_not_the_grey_of_its_number(opened):
    masks = opened([np.uint8([(0, 0, 128), (128, 128, 128)])[discs(0, 2, 16)]])
    assert list(map(spelled, masks.values)) == ["128", "#000080"]


def found_names(folder, images, files, classes=2):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    dataset = Dataset(images, lambda row: folder / images[row], None)
    found = find_masks([folder] * len(images), dataset, classes)
    return [[file.relative_to(folder).as_posix() for file in own] for own in found]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("a{}.jpg", "A{}.PNG"),
        ("a{}.jpg", "a{}_Segmentation.png"),
        ("a{}.jpg", "a{}.jpg.png"),
        ("a{}.jpg", "mask_a{}.png"),
        ("a{}.jpg", "a{}mask.png"),
        ("a{}.png", "a{}_L.png"),
        ("a{}.jpg", "a{}_1stHO.png"),
        ("{}_sat.jpg", "{}_mask.png"),
        ("{}_training.tif", "{}_manual1.gif"),
        ("image_{}.png", "label_{}.png"),
        ("case_{}_0000.png", "case_{}.png"),
        ("town/a{}.jpg", "a{}.png"),
        ("town{}/a.jpg", "town{}/a_gt.png"),
    ],
)
def test_a_mask_is_found_by_its_name(tmp_path, image, mask):
    images, masks = ([name.format(x) for x in (1, 11, 2)] for name in (image, mask))
    assert found_names(tmp_path, images, masks) == [[name] for name in masks]


def test_an_image_takes_neither_itself_nor_anothers_mask(tmp_path):
    images = ["cat.png", "cat_2.png", "dog.png"]
    files = [*images, "cat_big.png", "cat_2_mask.png", "dog_mask.png"]
    assert found_names(tmp_path, images, files) == [[], ["cat_2_mask.png"], ["dog_mask.png"]]


@pytest.mark.parametrize(
    ("forms", "classes", "taken"),
    [
        ("color instanceIds labelIds labelTrainIds", 19, "labelTrainIds"),
        ("color instanceIds labelIds labelTrainIds", 34, "labelIds"),
        ("color instanceIds labelIds", 19, "labelIds"),
        ("color instanceIds", 19, "color"),
    ],
)
def test_cityscapes_names(tmp_path, forms, classes, taken):
    frames = ["ulm/ulm_000000_000019", "bonn/bonn_000001_000019"]
    files = [f"val/{frame}_gtFine_{form}.png" for frame in frames for form in forms.split()]
    images = [f"{frame}_leftImg8bit.png" for frame in frames]
    expected = [[f"val/{frame}_gtFine_{taken}.png"] for frame in frames]
    assert found_names(tmp_path, images, files, classes) == expected
