"""The images that a report shows as the model saw them, and the masks and boxes of its galleries."""

import io

import numpy as np
import pytest
from PIL import Image

import scenes
import weaklink
from pages import go
from weaklink.audit.report import keys
from weaklink.page.overlays import COLOURS, palette

DRAWN = scenes.Scenes(60)
# This gives each box's left, top, right and bottom, in fractions of the picture that it lies over.
PLACES = """boxes => boxes.map(box => {
    const own = box.getBoundingClientRect();
    const whole = box.parentElement.querySelector("img").getBoundingClientRect();
    return [(own.left - whole.left) / whole.width, (own.top - whole.top) / whole.height,
        (own.right - whole.left) / whole.width, (own.bottom - whole.top) / whole.height];
})"""


def squares_of(preview):
    return DRAWN.squares[int(preview.image.rpartition("/")[2].removesuffix(".png"))]


def pixels_of(audit, key):
    return np.asarray(Image.open(io.BytesIO(audit.record.pictures[key])), int)


def test_a_detectors_boxes_lie_on_the_padded_picture(audits, open_page):
    audit = audits("detector")
    page = open_page(audit.folder / "report.html")
    pairs = page.locator("#previews .both").all()
    assert len(pairs) == 3
    for place, (preview, pair) in enumerate(zip(audit.summary.previews, pairs, strict=True)):
        # The picture is 64 by 48, so 8 rows of padding lie above it.
        expected = sorted(
            (scenes.COLOURS[label], [left / 64, (top + 8) / 64, (left + 16) / 64, (top + 24) / 64])
            for label, left, top in squares_of(preview)
        )
        for part in ("labels", "decisions"):
            marks = pair.locator(f".{part} .mark")
            names = [mark.get_attribute("title").split()[0] for mark in marks.all()]
            shown = sorted(
                zip(names, np.round(marks.evaluate_all(PLACES), 2).tolist(), strict=True)
            )
            assert [name for name, _ in shown] == [name for name, _ in expected]
            assert np.allclose([x for _, x in shown], [x for _, x in expected], atol=0.02)
        picture = pixels_of(audit, keys.preview_key(place))
        for name, (left, top, right, bottom) in expected:
            middle = picture[int(160 * (top + bottom)), int(160 * (left + right))]
            assert scenes.COLOURS[middle.argmax()] == name
    assert page.locator("#contents a[href='#previews']").bounding_box()["y"] < 450


def test_a_mask_that_the_model_does_not_share_shows_on_its_own_side(
    client, quick_analyses, tmp_path
):
    blind_to_red = scenes.segmenter(tmp_path / "s.onnx", lost=[0])
    data = DRAWN.pixels[:12], DRAWN.masks[:12]
    audit = client.audit(blind_to_red, data, preprocess="unit", fit="squash", sample=2)
    reds = [
        (place, preview, left, top)
        for place, preview in enumerate(audit.summary.previews)
        for label, left, top in squares_of(preview)
        if label == 0
    ]
    assert reds
    for place, preview, left, top in reds:
        middle = (top + 8) * 320 // 48, (left + 8) * 320 // 64
        plain, labelled, decided = (
            pixels_of(audit, keys.preview_key(place, part))[middle]
            for part in ("", "labels", "decisions")
        )
        assert labelled == pytest.approx(0.45 * plain + 0.55 * np.array(COLOURS[0]), abs=10)
        assert decided == pytest.approx(plain, abs=10)
        assert 1 in {x.class_index for x in preview.labels} - {
            x.class_index for x in preview.decisions
        }
    # Each red region is missed, which says nothing against its label.
    assert audit.summary.clean.found < audit.summary.clean.targets
    assert len(audit.suspect_labels()) == 0


def test_the_classes_of_one_picture_have_different_colours():
    assert len(set(palette([0, 8, 15, -1], is_mask=True).values())) == 2
    assert len(set(palette(range(0, 210, 7), is_mask=False).values())) == 30
    assert palette([2, 8, 15], is_mask=True)[2] == COLOURS[1]


def test_a_segmenters_galleries_have_masks(audits, open_page):
    audit = audits("segmenter")
    page = open_page(audit.folder / "report.html")
    assert (
        page.locator("#images figure.pair img").count()
        == page.locator("#images figure").count()
        > 0
    )
    name = page.locator("#images a.name").first.inner_text()
    assert go(page, f"image/{name}", name).locator("figure.pair img").count() == 1


@pytest.mark.parametrize(
    "name", ["demo", pytest.param("unlabelled", marks=pytest.mark.slow), "tagger"]
)
def test_labels_and_decisions_are_named_under_each_picture(audits, open_page, name):
    audit = audits(name)
    figures = open_page(audit.folder / "report.html").locator("#previews figure").all()
    assert len(figures) == 8
    for figure in figures:
        image = figure.locator("img").get_attribute("alt")
        cases = [x for x in audit.decisions.to_pylist() if x["image"] == image]
        for part, column in (("labels", "label"), ("decisions", "prediction")):
            expected = [audit.classes[x[column]] for x in cases if x[column] >= 0]
            is_shown = audit.summary.labelled or part == "decisions"
            assert figure.locator(f".{part} bdi").all_inner_texts() == expected * is_shown


def test_previews_are_drawn_again_from_the_record(audits, tmp_path):
    folder = audits("detector").folder
    again = weaklink.load(folder).report(tmp_path).read_text()
    assert again == (folder / "report.html").read_text()
    assert 'class="mark"' in again


def test_with_no_images_there_are_no_previews(client, quick_analyses, tmp_path):
    model = scenes.segmenter(tmp_path / "s.onnx")
    options = {"preprocess": "unit", "fit": "squash", "images": False}
    audit = client.audit(model, (DRAWN.pixels[:8], DRAWN.masks[:8]), tmp_path / "out", **options)
    assert audit.summary.previews == []
    assert audit.record.pictures == {}
    assert "<img" not in (tmp_path / "out/report.html").read_text()


def test_every_object_that_an_image_loses_is_boxed(audits, open_page):
    audit = audits("detector")
    page = open_page(audit.folder / "report.html")
    for address, heading in (("pair/0/-1", "red → nothing"), ("channel/a[0]", "a[0]")):
        gallery = go(page, address, heading).locator(".gallery:has(.box)").first
        boxes = {
            figure.locator("img").get_attribute("alt"): figure.locator(".box").count()
            for figure in gallery.locator("figure").all()
        }
        reds = {
            name: sum(label == 0 for label, _, _ in DRAWN.squares[int(name[-7:-4])])
            for name in boxes
        }
        assert boxes == reds
        assert max(reds.values()) > 1
