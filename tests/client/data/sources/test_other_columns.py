"""The columns besides the images and their labels, from each source and from a table of facts."""

import json

import numpy as np
import pyarrow as pa
import pytest

from weaklink import InputError
from weaklink.data.sources.dataset import joined
from weaklink.data.sources.facts import with_facts
from weaklink.data.sources.opening import open_data, open_with_labels
from weaklink.progress import Reporter

PIXELS = np.zeros((3, 4, 4), np.uint8)
FILES = ["cat/1.png", "cat/2.png", "dog/1.png"]
FACTS = "file,site\ncat/1.png,a\ncat/2.png,b\ndog/1.png,c\n"


@pytest.fixture
def folder(tmp_path):
    for name in FILES:
        (tmp_path / "val" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "val" / name).touch()
    return tmp_path / "val"


def opened(data):
    return open_data(data, Reporter())


def table(folder, text):
    (folder / "labels.csv").write_text(text)
    return opened(folder / "labels.csv")


def facts(folder, text):
    (folder.parent / "facts.csv").write_text(text)
    return with_facts(opened(folder), folder.parent / "facts.csv", Reporter()).columns


def test_a_tables_columns_follow_its_images_when_they_are_sorted(folder):
    rows = "0,n,dog/1.png,dog,1,0,x\n1,s,cat/2.png,cat,0,1\n2,,cat/1.png,cat,1,1,z\n"
    dataset = table(folder, f",site,path,label,night,indoor,site\n{rows}")
    assert dataset.labels == ["cat", "cat", "dog"]
    assert dataset.columns == {
        "site": ["", "s", "n"],
        "night": ["1", "0", "1"],
        "indoor": ["1", "1", "0"],
        "site (2)": ["z", "", "x"],
    }


def test_an_image_with_a_row_for_each_label_keeps_the_cells_that_agree(folder):
    dataset = table(folder, "path,label,site,by\ncat/1.png,cat,a,me\ncat/1.png,pet,,you\n")
    assert dataset.columns == {"site": ["a"], "by": [""]}


def test_other_columns_are_taken_neither_for_the_images_nor_for_the_labels(tmp_path):
    for number in range(1, 4):
        (tmp_path / f"{number}.png").touch()
    dataset = table(tmp_path, "id,site,label\n1,2,cat\n2,3,cat\n3,1,dog\n")
    assert dataset.columns == {"site": ["2", "3", "1"]}
    dataset = table(tmp_path, "path,cat,dog,site\n1.png,1,0,a\n2.png,0,1,b\n")
    assert (dataset.labels, dataset.columns) == (["cat", "dog"], {"site": ["a", "b"]})
    with pytest.raises(InputError, match="name the right column 'label'"):
        table(tmp_path, "path,x,y,species\n1.png,5,7,cat\n")
    unnamed = table(tmp_path, "path,species,night,indoor\n1.png,cat,1,1\n")
    assert "taken for a class ('night', 'indoor')" in unnamed.annotations.objection


def test_a_coco_files_other_fields_are_columns(folder):
    images = [
        {"id": row, "file_name": name, "width": 4, "height": 4, "camera": row, "extra": {}}
        for row, name in enumerate(FILES)
    ]
    del images[1]["camera"]
    path = folder / "labels.json"
    path.write_text(json.dumps({"images": images[::-1], "annotations": [], "categories": []}))
    for dataset in (opened(path), open_with_labels(folder, path, Reporter())):
        assert dataset.columns == {"camera": ["0", "", "2"]}


def test_arrays_records_and_frames_have_columns_that_held_out_data_may_lack(tmp_path):
    site = [1.5, np.nan, 3.0]
    np.savez(tmp_path / "x.npz", x=PIXELS, y=[0, 1, 0], site=site, names=["a", "b"], maps=PIXELS)
    records = [
        {"image": x, "label": 0, "site": value} for x, value in zip(PIXELS, site, strict=True)
    ]
    frame = pa.table({"image": PIXELS.tolist(), "label": [0, 1, 0], "site": site})
    for data in (tmp_path / "x.npz", records, frame):
        assert opened(data).columns == {"site": ["1.5", "", "3.0"]}
    both = joined(opened((PIXELS[:1], [0])), opened(records))
    assert both.columns == {"site": ["", "1.5", "", "3.0"]}


@pytest.mark.parametrize(
    "text",
    [
        FACTS,
        FACTS.replace(",", ";").replace("/", "\\"),
        FACTS.replace(".png", "").replace(",", "\t"),
        FACTS.replace("cat/2", "2").replace("cat/1", "/home/me/val/cat/1"),
        "Sites, March\n\n" + FACTS + "dog/1.png,c\nbird/1.png,d\n",
        FACTS.replace("\nc", "\nval/c").replace("\nd", "\nval/d") + "train/cat/1.png,z\n",
        FACTS.replace("site\n", "site\n-,town\n"),
        "Sites\n" + FACTS.removeprefix("file"),
        "site,picture\nc,dog/1.png\nb,cat/2.png\na,cat/1.png\n",
    ],
)
def test_facts_find_their_images_however_they_name_them(folder, text):
    assert facts(folder, text) == {"site": ["a", "b", "c"]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (FACTS.replace("file,site\n", ""), "no header"),
        ("file\ncat/1.png\n", "only the images' names"),
        ("site,age\na,1\nb,2\nc,1\n", "No column .* names any of the images"),
        ("file,site\n1.png,a\n", "could be cat/1.png or dog/1.png"),
        (FACTS + "cat/1.png,d\n", "2 rows for cat/1.png, and they differ in 'site'"),
        (FACTS + "cat/3.png,d,e\n", "Line 5 .* extra cells"),
        ("file,site\nbird/2.png,a\n", "other folders"),
    ],
)
def test_facts_that_do_not_fit_name_the_cause(folder, text, cause):
    with pytest.raises(InputError, match=cause):
        facts(folder, text)


def test_an_image_with_no_facts_is_blank_and_is_named(folder):
    with pytest.warns(UserWarning, match=r"1 of the 3 images \(cat/2.png\)"):
        assert facts(folder, FACTS.replace("cat/2.png,b\n", "")) == {"site": ["a", "", "c"]}


def test_facts_about_arrays_go_in_order():
    dataset = opened(PIXELS)
    site = {"site": np.array([7, 8, 9])}
    for given in (site, pa.table(site), [{"site": value} for value in (7, 8, 9)]):
        assert with_facts(dataset, given, Reporter()).columns == {"site": ["7", "8", "9"]}
    with pytest.raises(InputError, match="has 2 rows, and there are 3 images"):
        with_facts(dataset, {"site": [7, 8]}, Reporter())
