"""Slices in the audits of each task."""

import json

import numpy as np
import pytest

import scenes
import weaklink
from quick import start_of_audit
from support import DEMO_MODEL, run
from weaklink.audit.slices.findings import find_slices

pytestmark = pytest.mark.usefixtures("quick_analyses")
SQUASHED = {"preprocess": "unit", "fit": "squash"}
SITE = "<b>Oslo</b>"


def slices_of(client, model, data, **keywords):
    setup, clean = start_of_audit(client, model, data, **keywords)
    clean.predict(np.arange(len(setup.data.dataset)))
    return find_slices(clean, seed=0)


@pytest.fixture(scope="module")
def spoilt():
    """Every fifth scene is from one site, and has lost its squares."""
    drawn = scenes.Scenes(60)
    drawn.pixels[::5] = np.random.default_rng(0).integers(104, 124, drawn.pixels[::5].shape)
    return drawn, ["Bergen" if row % 5 else SITE for row in range(60)]


def test_a_classifiers_table_gives_a_slice_whose_images_can_be_listed(client, fashion, tmp_path):
    images, labels = fashion[0][:120], fashion[1][:120].copy()
    site = np.where(np.arange(120) % 6, "Bergen", SITE)
    labels[site == SITE] = (labels[site == SITE] + np.arange(20) % 9 + 1) % 10
    # Copies of one wrong image are no slice, and do not swell another.
    rows = [*range(120), *[0] * 12]
    camera = ["a"] * 120 + ["b"] * 12
    np.savez(tmp_path / "x.npz", x=images[rows], y=labels[rows], site=site[rows], camera=camera)
    options = {"preprocess": "unit", "sample": 4, "layers": ["relu4"], "images": False}
    client.audit(DEMO_MODEL, tmp_path / "x.npz", tmp_path / "out", **options)

    audit = weaklink.load(tmp_path / "out")
    (weak,) = audit.slices
    members = audit.slice_images(weak).to_pydict()
    assert sorted(map(int, members["image"])) == list(range(0, 120, 6))
    assert (weak.kind, weak.by, weak.value, weak.images) == ("column", "site", SITE, 20)
    assert weak.accuracy == np.mean(np.equal(members["label"], members["prediction"]))
    rest = [
        x
        for x in audit.predictions.to_pylist()
        if int(x["image"]) in set(np.flatnonzero(site != SITE))
    ]
    assert weak.rest_accuracy == pytest.approx(
        np.mean([x["label"] == x["prediction"] for x in rest])
    )
    assert len(weak.examples) == 6
    assert all(x.image in members["image"] and x.label != x.prediction for x in weak.examples)
    search = json.loads((tmp_path / "out/audit.json").read_text())["slice_search"]
    assert (search["images"], search["columns"]) == (120, ["site"])
    assert SITE not in (tmp_path / "out/report.html").read_text()
    with pytest.raises(weaklink.InputError, match="has 1 slice"):
        audit.slice_images(1)

    # A rerun that finds no slice leaves no list of the earlier one's images.
    (tmp_path / "out/.written").unlink()
    np.savez(tmp_path / "x.npz", x=images[rows], y=labels[rows])
    assert not client.audit(DEMO_MODEL, tmp_path / "x.npz", tmp_path / "out", **options).slices
    assert not (tmp_path / "out/slices.parquet").exists()


def test_a_detector_takes_its_facts_from_the_command_line(spoilt, tmp_path):
    drawn, sites = spoilt
    rows = [f"{name};{site}\n" for name, site in zip(drawn.names, sites, strict=True)]
    (tmp_path / "facts.csv").write_text("file;site\n" + "".join(rows[::-1]))
    model = scenes.detector(tmp_path / "model.onnx")
    data = drawn.write_yolo(tmp_path / "yolo")
    arguments = ["--facts", "facts.csv", "--sample", "2", "--no-images", "-o", "out"]
    result = run("audit", model, data, *arguments, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    (weak,) = weaklink.load(tmp_path / "out").slices
    assert (weak.value, weak.images, weak.accuracy, weak.rest_accuracy) == (SITE, 12, 0, 1)
    assert weak.targets == sum(map(len, drawn.squares[::5]))
    assert all(example.box and example.prediction == -1 for example in weak.examples)


def test_a_segmenter_has_slices(client, spoilt, tmp_path):
    drawn, sites = spoilt
    model = scenes.segmenter(tmp_path / "model.onnx")
    data = drawn.pixels, drawn.masks
    weak = slices_of(client, model, data, facts={"site": sites}, **SQUASHED).slices[0]
    # Only the background of its 12 images is found.
    assert (weak.value, weak.accuracy) == (SITE, pytest.approx(12 / weak.targets))


def test_a_multi_label_models_false_labels_count(client, tmp_path):
    drawn = scenes.Scenes(80)
    tags = [drawn.tags(row) for row in range(80)]
    is_short = [len(own) == 2 and row < 40 for row, own in enumerate(tags)]
    tags = [own[:1] if short else own for own, short in zip(tags, is_short, strict=True)]
    model = scenes.tagger(tmp_path / "model.onnx")
    found = slices_of(client, model, (drawn.pixels, tags), facts={"short": is_short}, **SQUASHED)
    (weak,) = found.slices
    assert (weak.value, weak.accuracy, weak.rest_accuracy) == ("True", 0.5, 1)
    assert [example.label for example in weak.examples] == [-1] * 6


def test_small_objects_and_tiny_regions_are_slices(client, tmp_path):
    drawn = scenes.Scenes(40)
    coco = drawn.coco()
    for entry in coco["annotations"]:
        entry["area"] = 40**2
    unseen = [{"image_id": row, "category_id": 7, "bbox": [0, 0, 6, 4]} for row in range(30)]
    coco["annotations"] += unseen
    labels = scenes.write_json(tmp_path / "coco.json", coco)
    model = scenes.detector(tmp_path / "detector.onnx")
    (weak,) = slices_of(client, model, drawn.write_images(tmp_path / "x"), labels=labels).slices
    assert (weak.words, weak.targets) == ("small objects (under 32 x 32 pixels)", 30)
    assert (weak.accuracy, weak.rest_accuracy) == (0, 1)

    without_red = [row for row in range(40) if 0 not in drawn.tags(row)]
    drawn.masks[without_red, :4, :4] = 1
    model = scenes.segmenter(tmp_path / "segmenter.onnx")
    weak = slices_of(client, model, (drawn.pixels, drawn.masks), **SQUASHED).slices[0]
    assert (weak.words, weak.images) == (
        "small regions (0.1% to 1% of the image)",
        len(without_red),
    )


def test_dark_images_are_a_slice_and_without_labels_nothing_is(client, fashion):
    images = fashion[0][:200].copy()
    images[::10] //= 16
    weak = slices_of(client, DEMO_MODEL, (images, fashion[1][:200]), preprocess="unit").slices[0]
    assert (weak.by, weak.images, weak.low) == ("brightness", 20, None)
    assert weak.high == pytest.approx(images[::10].mean(axis=(1, 2)).max(), abs=0.01)

    unlabelled = slices_of(client, DEMO_MODEL, images, preprocess="unit")
    assert unlabelled.slices == []
    assert "need labels" in unlabelled.search.why_not
