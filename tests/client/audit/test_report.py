"""The report in a real browser, and the exports."""

import csv
import dataclasses
import shutil
import xml.etree.ElementTree as ET

import networkx
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import weaklink
from support import DEMO_CLASSES, DEMO_MODEL, class_flips, run, write_folders
from weaklink.audit.confusion import tables
from weaklink.audit.confusion.graphs import build_graphs
from weaklink.audit.report.selection import Selection, image_key
from weaklink.page.thumbnails import jpeg

MARKUP = "<img src=x onerror=alert(1)>{{7*7}}"
FORMULA = '=HYPERLINK("x");@SUM(1)'


@pytest.fixture(scope="module")
def hostile(client, fashion, tmp_path_factory):
    """An audit whose class and file names hold markup and formulas."""
    folder = tmp_path_factory.mktemp("report")
    names = list(DEMO_CLASSES)
    names[6] = MARKUP
    names[0] = FORMULA
    data = write_folders(folder / "data", fashion[0][:400], fashion[1][:400], names)
    for file in list(data.glob("*/*.png")):
        file.rename(file.with_name(f'"><script>alert(2)<{file.name}'))
    return client.audit(DEMO_MODEL, data, folder / "out", classes=names)


def test_the_report_works_offline_and_names_stay_text(hostile, open_page):
    page = open_page(hostile.folder / "report.html")
    assert "channels takes accuracy" in page.inner_text("h1")
    assert MARKUP in page.inner_text("#pairs ~ .columns")
    assert page.locator("script").count() == 1
    assert (
        page.evaluate(
            "[...document.images].every(x => x.naturalWidth > 0) && document.images.length"
        )
        > 50
    )

    channel = hostile.graphs.total.channels[-1]
    page.locator("svg a", has_text=f"{hostile.summary.channel_name(channel)}:").click()
    panel = page.locator(".panel:visible")
    assert panel.locator("h3").first.inner_text() == hostile.summary.channel_name(channel)
    assert " → ".join(hostile.dictionary.pairs(channel=channel)[0].names) in panel.inner_text()
    assert panel.locator("img").first.get_attribute("alt") in hostile.dictionary.images(
        channel=channel
    )
    assert panel.locator("h3:has-text('Patches') + .gallery img").count() == 6
    assert page.locator("details[open] h3:has-text('What is lost') + .gallery img").count() > 0
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_nothing_saved_shows_an_absolute_path(hostile):
    for file in (x for x in hostile.folder.rglob("*") if x.is_file()):
        assert str(hostile.folder.parent).encode() not in file.read_bytes().replace(b"..", b"\0")


def test_exports_keep_names_as_text_and_open_in_other_tools(hostile):
    exports = hostile.folder / "exports"
    with (exports / "fragile_images.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {f"'{FORMULA}", MARKUP} <= {row["label"] for row in rows}
    assert not any(cell.startswith(("=", "@", "+")) for row in rows for cell in row.values())
    graph = networkx.read_graphml(exports / "total.graphml")
    assert (len(graph), len(graph.edges)) == (
        len(hostile.graphs.total.channels),
        len(hostile.graphs.total.edges),
    )
    assert len(ET.parse(exports / "total.svg").findall(".//{*}circle")) == len(graph)


def test_the_report_is_redrawn_from_the_record_alone(hostile, tmp_path):
    shutil.copytree(
        hostile.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("report.html", "progress")
    )
    assert run("report", tmp_path / "copy").returncode == 0
    assert (tmp_path / "copy/report.html").read_text() == (
        hostile.folder / "report.html"
    ).read_text()


def test_no_images_removes_every_picture(client, ready, tmp_path, open_page):
    data = ready[0][:50], ready[1][:50]
    client.audit(DEMO_MODEL, data, tmp_path)
    assert (tmp_path / "thumbnails.zip").exists()
    client.audit(DEMO_MODEL, data, tmp_path, images=False)
    assert not (tmp_path / "thumbnails.zip").exists()
    assert open_page(tmp_path / "report.html").locator("img").count() == 0


def test_it_stays_small_with_a_thousand_classes_and_fifty_thousand_images(
    hostile, tmp_path, open_page
):
    rng = np.random.default_rng(0)
    count = 50_000
    layers = hostile.layers
    labels = np.arange(count) % 1000
    predictions = np.where(rng.random(count) < 0.75, labels, (labels + 1) % 1000)
    ids = [f"n{label:08}/ILSVRC2012_val_{row:08}.JPEG" for row, label in enumerate(labels)]
    images = pa.table(
        {"image": ids, "label": labels, "prediction": predictions, "runner_up": (labels + 2) % 1000}
        | {name: rng.random(count) for name in ("margin", "confidence", "label_probability")}
        | {"split": ["swept"] * count, "hash": [f"{row:020}" for row in range(count)]}
    )
    # One image that every channel flips alike ties them all, which is the largest graph there is.
    rows = [(i, 0, c) for i, layer in enumerate(layers) for c in range(layer.channels)]
    rows = np.r_[
        rows,
        np.c_[
            np.zeros(500_000, int), rng.integers(1, count, 500_000), rng.integers(16, size=500_000)
        ],
    ]
    layer, image, channel = rows.T
    after = (predictions[image] + np.where(image, rng.integers(1, 4, len(rows)), 900)) % 1000
    predictions[0] = labels[0]
    flips = class_flips(layer, image, channel, labels[image], predictions[image], after)
    graphs = build_graphs(flips, layers, "pairs")
    stable = {
        k: x.model_copy(update={"stability": [1.0] * len(x.channels)})
        for k, x in graphs.by_name().items()
    }
    changes = {
        "classes": [f"a rather long class name {index}" for index in range(1000)],
        "graphs": graphs.model_copy(update=stable),
        "per_class": [],
        "confusions": tables.confusions(flips, labels, predictions),
    }
    record = dataclasses.replace(
        hostile.record, summary=hostile.summary.model_copy(update=changes),
        flips=flips.to_table(layers, ids), images=images, rest=None,
    )  # fmt: skip
    noise = jpeg(Image.fromarray(rng.integers(256, size=(88, 88, 3), dtype=np.uint8)))
    pictures = {image_key(x["hash"]): noise for x in Selection(record).images()}
    report = weaklink.Audit(dataclasses.replace(record, pictures=pictures)).report(tmp_path)
    assert len(graphs.total.channels) == 144
    assert report.stat().st_size < 10e6
    page = open_page(report)
    assert page.locator("svg a").count() <= 48
    assert page.evaluate("document.documentElement.scrollHeight") < 8000
