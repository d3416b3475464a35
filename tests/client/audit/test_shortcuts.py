"""A planted shortcut is proven and leads the audit, and a sound model raises no alarm."""

import numpy as np
import pytest

import weaklink
from marks import STICKER_MODEL, cifar, marked, sticker_share, stickers
from pages import assert_usable
from quick import start_of_audit
from support import demo_with
from weaklink.audit.report.faults import failing_classes
from weaklink.audit.shortcuts import findings
from weaklink.audit.shortcuts.search import can_search
from weaklink.progress import Reporter

SHIRT = 6
CAT = 3


def search(client, model, data, **keywords):
    """The search alone, as an audit makes it."""
    setup, clean = start_of_audit(client, model, data, **keywords)
    return findings.seek_shortcuts(setup.data, setup.model, clean, 0, None, Reporter())


@pytest.mark.slow
def test_a_sticker_that_moves_is_found_on_each_example(
    client, fashion, tmp_path, open_page, quick_analyses, monkeypatch
):
    monkeypatch.setattr(findings, "can_search", can_search)
    y = fashion[1][:600]
    x = stickers.with_stickers(fashion[0][:600], 0.7 * (y == SHIRT), seed=0)
    audit = client.audit(STICKER_MODEL, (x, y), tmp_path, sample=20)
    (shortcut,) = weaklink.load(tmp_path).shortcuts
    assert shortcut.class_index == SHIRT
    assert shortcut.moves
    assert shortcut.control < 0.15
    assert min(sticker_share(x[int(own.image)], own.box) for own in shortcut.examples) > 0.4

    # Its channels are the ones that pass it on.
    others = stickers.with_stickers(fashion[0][600:800][fashion[1][600:800] != SHIRT], 1, seed=1)
    model = client.upload(STICKER_MODEL)
    plain, cut = model.classify(others[:, None] / np.float32(255), [[], shortcut.channels])
    assert np.mean(cut == SHIRT) < np.mean(plain == SHIRT) / 3

    page = open_page(audit.report())
    assert page.inner_text("h1").startswith("Shortcut: a mark that moves")
    assert "cannot rule out" in page.inner_text("body")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["watermark", "watermark_int8"])
def test_the_watermark_is_named_located_and_tied_to_cat(
    client, real_data, tmp_path, open_page, name
):
    x, y = cifar(real_data)
    is_marked = (y == CAT) & (np.arange(len(y)) % 200 > 10)
    x[is_marked] = marked(real_data, "watermark", x[is_marked])
    names = sorted(folder.name for folder in (real_data / "cifar10").iterdir())
    count = 600 if name == "watermark" else 120
    audit = client.audit(
        real_data / f"repair/{name}.onnx",
        (x[:count], y[:count]),
        tmp_path,
        classes=names,
        preprocess="unit",
    )
    (shortcut,) = audit.shortcuts
    assert shortcut.class_index == CAT
    assert not shortcut.moves
    assert np.array(shortcut.box) * 32 == pytest.approx([26, 26, 31, 31], abs=2)
    assert CAT not in audit.suspect_labels()["label"].to_pylist()[:10]
    page = open_page(tmp_path / "report.html")
    assert page.inner_text("h1") == "Shortcut: a mark at the bottom right makes the model say cat."
    assert "only retraining" in page.inner_text("body")
    assert page.locator(".shortcut img").first.bounding_box()["y"] < 600
    assert_usable(page)


def test_a_class_that_is_hardly_known_leads(client, ready, short_audit, quick_analyses, tmp_path):
    bias = -9 * np.eye(10)[SHIRT]
    path = demo_with(
        tmp_path / "m.onnx", after="s = Add(scores, b)", gives="float[N, 10] s", b=bias
    )
    data = ready[0][:300], ready[1][:300]
    (lead,) = failing_classes(
        client.audit(path, data, sample=5, classes=stickers.CLASSES, images=False).summary
    )
    assert lead.headline == "The model hardly knows shirt."
    assert failing_classes(short_audit.summary) == []


@pytest.mark.slow
def test_the_demo_model_raises_no_alarm(undisturbed):
    assert undisturbed.shortcuts == []
    assert undisturbed.summary.shortcut_search.searched == 10


@pytest.mark.parametrize("pair", [(0, 6), (2, 4), (5, 7), (1, 3)])
def test_nor_does_a_model_of_two_classes(client, ready, tmp_path, pair):
    """Whatever is not the one class is the other, so here a patch drags most easily."""
    after = "s = Gather<axis = 1>(scores, pair)"
    path = demo_with(tmp_path / "m.onnx", after=after, gives="float[N, 2] s", pair=np.array(pair))
    rows = np.isin(ready[1], pair)
    found = search(client, path, (ready[0][rows], ready[1][rows] == pair[1]))
    assert found.proofs == []
    assert found.coverage.searched == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "data", "preset"),
    [
        ("exports/tflite2onnx_cifar10_resnet8", "cifar10", "raw"),
        ("exports/pytorch17_cifar10_winml", "cifar10", "symmetric"),
        ("exports/pytorch16_cifar10_alibaba", "cifar10", "imagenet"),
        ("exports/caffe2_squeezenet_fp16", "photos", "caffe"),
        ("food/customvision", "food/images", None),
    ],
)
def test_nor_do_sound_real_models(client, real_data, tmp_path, model, data, preset):
    # Photographs are costly, so a few of their classes must do.
    for folder in sorted((real_data / data).iterdir())[:: 4 if data == "photos" else 1]:
        (tmp_path / folder.name).symlink_to(folder)
    found = search(
        client,
        real_data / f"{model}.onnx",
        tmp_path,
        preprocess=preset,
        fit=preset and "crop",
    )
    assert found.proofs == []
    assert found.coverage.searched >= 3
