"""The report in a real browser, and the exports."""

import csv
import shutil
import xml.etree.ElementTree as ET

import networkx
import pytest
from PIL import Image

import weaklink
from large_audit import large_audit
from pages import go, title
from support import DEMO_CLASSES, DEMO_MODEL, run, write_folders
from weaklink.page.thumbnails import is_black, jpeg

MARKUP = "<img src=x onerror=alert(1)>{{7*7}}"
FORMULA = '=HYPERLINK("x");@SUM(1)'


@pytest.fixture(scope="module")
def hostile(client, fashion, shared):
    """An audit whose class and file names hold markup and formulas."""

    def audit(folder):
        names = list(DEMO_CLASSES)
        names[6] = MARKUP
        names[0] = FORMULA
        data = write_folders(folder / "data", fashion[0][:100], fashion[1][:100], names)
        for file in list(data.glob("*/*.png")):
            file.rename(file.with_name(f'"><script>alert(2)<{file.name}'))
        client.audit(DEMO_MODEL, data, folder / "out", classes=names, preprocess="unit")

    return weaklink.load(shared.folder("report of hostile names", audit) / "out")


def test_the_report_works_offline_and_names_stay_text(hostile, open_page):
    page = open_page(hostile.folder / "report.html")
    assert MARKUP in page.inner_text("#classes")
    assert page.locator("script").count() == 2

    channel = hostile.graphs.violation.channels[-1]
    name = hostile.summary.channel_name(channel)
    page.locator("#violation-graph svg a", has_text=f"{name}:").click()
    view = title(page, name)
    assert " → ".join(hostile.dictionary.pairs(channel=channel)[0].names) in view.inner_text()
    image = view.locator("section img").first.get_attribute("alt")
    assert image in hostile.dictionary.images(channel=channel)
    view.locator("a.name").first.click()
    title(page, image)
    page.get_by_role("searchbox").fill("<img src")
    title(page, "Results").get_by_role("link", name=MARKUP, exact=True).click()
    title(page, f"Class {MARKUP}")
    assert page.locator("script").count() == 2


def test_no_patch_is_black_or_the_whole_image(hostile, open_page):
    pictures = hostile.record.pictures
    patches = [x for key, x in pictures.items() if key.startswith("patch-")]
    assert len(patches) > 50
    assert not any(map(is_black, patches))
    assert is_black(jpeg(Image.new("RGB", (9, 9), (3, 3, 3))))
    pair = hostile.dictionary.pairs(kind="violation")[0]
    view = go(open_page(hostile.folder / "report.html"), f"pair/{pair.before}/{pair.after}", "→")
    causes = view.locator("h3:has-text('What is lost') + .gallery a:not(.name)").all_inner_texts()
    assert causes
    assert {name.partition("[")[0] for name in causes} <= {"relu1", "relu2", "relu3"}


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
    assert len(graph) == len(hostile.graphs.total.channels)
    assert len(graph.edges) == len(hostile.graphs.total.edges)
    assert len(ET.parse(exports / "total.svg").findall(".//{*}circle")) == len(graph)


def test_the_report_is_redrawn_from_the_record_alone(hostile, tmp_path):
    shutil.copytree(
        hostile.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("report.html", "progress")
    )
    assert run("report", tmp_path / "copy").returncode == 0
    assert (tmp_path / "copy/report.html").read_text() == (
        hostile.folder / "report.html"
    ).read_text()


def test_no_images_removes_every_picture(client, ready, quick_analyses, tmp_path, open_page):
    data = ready[0][:20], ready[1][:20]
    client.audit(DEMO_MODEL, data, tmp_path)
    assert (tmp_path / "thumbnails.zip").exists()
    client.audit(DEMO_MODEL, data, tmp_path, images=False)
    assert not (tmp_path / "thumbnails.zip").exists()
    assert open_page(tmp_path / "report.html").locator("img").count() == 0


@pytest.mark.slow
def test_a_thousand_classes_and_a_million_flips_make_a_small_page_that_works(
    hostile, tmp_path, open_page
):
    report = large_audit(hostile).report(tmp_path)
    assert report.stat().st_size < 15e6
    page = open_page(report)
    assert page.locator("#dictionary .warning").count() == 0
    assert page.locator("#violation-graph svg a").count() <= 48
    assert page.evaluate("document.documentElement.scrollHeight") < 12_000
    assert "Only the leading classes" in page.locator(".matrix").first.text_content()
    page.get_by_role("searchbox").fill("val_00049999")
    title(page, "Results").locator("a.name").click()
    assert "It was swept" in title(page, "Image n00000999").inner_text()
    assert go(page, "list/pairs", "Every class pair").locator("tbody tr").count() == 20
