"""Label and class files, as people type and save them."""

import pytest

from weaklink import InputError
from weaklink.data.labels.class_names import from_metadata, from_user
from weaklink.data.labels.mappings import mappings
from weaklink.data.sources.table import read_table
from weaklink.tasks.classify.labels import require_one_class_each

CLEAN = "path,label\na/1.png,cat\na/2 b.png,sea lion\n"
NAMES = ["cat", "sea lion", "dog"]


@pytest.fixture
def table(tmp_path):
    (tmp_path / "a").mkdir()
    for name in ("1.png", "2 b.png", "1_mask.png", "2_mask.png"):
        (tmp_path / "a" / name).touch()

    def read(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        dataset = read_table(tmp_path / "labels.csv")
        require_one_class_each(dataset)
        return dict(zip(dataset.ids, dataset.labels, strict=True))

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", ",,\n,,\n")),
        "\ufeff" + CLEAN,
        "Validation set, March\n\n" + CLEAN,
        "path,cat,sea lion\na/1.png,True,False\na/2 b.png,FALSE,TRUE\n",
        "path,cat,sea lion,is_valid\na/1.png,1,0,True\na/2 b.png,0,1,False\n",
        "path,tags,camera\na/1.png,cat,left\na/2 b.png,sea lion,right\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("path,label", " File Name ,LABEL "),
        CLEAN.replace("path,label\n", ""),
        CLEAN.replace("/", "\\"),
        'label,image\n"cat","./a/1.png"\n"sea lion","a/2 b.png"',
        ",file,animal\n0,a/1.png,cat\n1,a/2 b.png,sea lion\n",
        "mask,image,label\na/1_mask.png,a/1.png,cat\na/2_mask.png,a/2 b.png,sea lion\n",
        "name,path,label\n1.png,a/1.png,cat\n2 b.png,a/2 b.png,sea lion\n",
        "```\nfile,cat,sea lion\na/1.png,1,\na/2 b.png,,1\n```",
        "image_id,label\n1.png,cat\n2 b.png,sea lion\n",
        "id_code,diagnosis\n1,cat\n2 b,sea lion\n",
        "filename, Unlabeled, cat, sea lion\na/1.png, 0, 1, 0\na/2 b.png, 0, 0, 1\n",
        "id,file,notes,Class\n7,a/2 b.png,,sea lion\n8,a/1.png,blurred,cat\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(table, text):
    assert (
        table(text)
        == table(text.lstrip("\ufeff"), "utf-16")
        == {"a/1.png": "cat", "a/2 b.png": "sea lion"}
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("1.png", "9.png"), r"a/9\.png \(line 2\)"),
        (CLEAN.replace("cat", ""), "Line 2 .* lacks"),
        (CLEAN + "a/1.png,dog\n", "Lines 2 and 4"),
        (CLEAN.replace("sea lion", "lion, sea"), "Line 3 .* extra cells"),
        ("file,colour,shape\na/1.png,red,round\n", "name the right column 'label'"),
        ("file\na/1.png\n", "no labels"),
        ("", "No row"),
        ("left,right,label\na/1.png,a/2 b.png,cat\n", r"2 columns of paths \('left', 'right'\)"),
        ("id,label\n7,cat\n1,cat\n2 b,dog\n", r"do not exist: a/7 \(line 2\)"),
        ("id,label\n1,\n2 b,dog\n", "Line 2 .* lacks"),
        ("file,cat,dog\na/1.png,1,0\na/2 b.png,1,1\n", "multi-label: line 3"),
        ("file,cat,dog\na/1.png,1,0\na/2 b.png,0,0\n", "Line 3 .* lacks"),
        ("file,tags\na/1.png,cat\na/1_mask.png,dog\na/2 b.png,cat|dog\n", "multi-label: line 4"),
        (
            "file,cat,dog,eel\na/1.png,1,0,0\na/2 b.png,0,1,n/a\n",
            "Line 3 .* 'n/a' in the column 'eel'",
        ),
        (
            "file,cat,dog,eel\na/1.png,1,0,-1\na/2 b.png,0,1,0\n",
            "Line 2 .* '-1' in the column 'eel'",
        ),
        ("filename,class,xmin,ymin,xmax,ymax\na/1.png,cat,1,2,3,4\n", "boxes"),
    ],
)
def test_an_ambiguous_table_names_the_cause(table, text, cause):
    with pytest.raises(InputError, match=cause):
        table(text)


def test_absolute_paths_name_no_folder_between_the_table_and_the_images(tmp_path):
    files = [tmp_path / "home/alice/set" / name for name in ("cat/1.png", "dog/1.png")]
    for file in files:
        file.parent.mkdir(parents=True)
        file.touch()
    (tmp_path / "labels.csv").write_text("".join(f"{x},{x.parent.name}\n" for x in files))
    assert read_table(tmp_path / "labels.csv").ids == ["cat/1.png", "dog/1.png"]


def test_a_table_in_a_legacy_encoding_says_how_to_save_it(table):
    with pytest.raises(InputError, match="CSV UTF-8"):
        table(CLEAN.replace("cat", "café"), "cp1252")


@pytest.mark.parametrize(
    "text",
    [
        "cat\nsea lion\ndog",
        "\ufeff cat \r\n\r\nsea lion\r\ndog\r\n\r\n",
        "cat, sea lion, dog",
        "My model\n\nClass name\ncat\nsea lion\ndog\n",
        "0 cat\n1 sea lion\n2 dog\n",
        "1. cat\n2. sea lion\n3. dog\n",
        "Classes of my model\nID;Name\n2;dog\n0;cat\n1;sea lion\n;\n",
        "name\tindex\ncat\t0\nsea lion\t1\ndog\t2\n",
        "names:\n  0: cat\n  1: sea lion\n  2: dog\n",
        "n02123045 cat\nn02077923 sea lion\nn02084071 dog\n",
        '["cat", "sea lion", "dog"]',
        '{"2": "dog", "0": "cat", "1": "sea lion"}',
        '{"cat": 0, "dog": 2, "sea lion": 1}',
        '{"0": ["n02123045", "cat"], "1": ["n02077923", "sea lion"], "2": ["n02084071", "dog"]}',
        '{"hidden_size": 5, "id2label": {"0": "cat", "1": "sea lion", "2": "dog"}}',
        "{0: 'cat', 1: 'sea lion', 2: 'dog'}",
    ],
)
def test_class_names_read_the_same_however_they_were_written(tmp_path, text):
    (tmp_path / "classes").write_bytes(text.encode())
    assert [name.shown for name in from_user(tmp_path / "classes", 3)] == NAMES
    assert [name.shown for name in from_metadata({"names": text.lstrip("\ufeff")}, 3)] == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ["20 km/h", "30 km/h", "50 km/h"],
        ["1 star", "2 stars", "3 stars"],
        ["3 stars", "1 star", "2 stars"],
        ["0.5 mm", "1.5 cm", "2.5 m"],
        ["0 errors", "1 warning", "2 faults"],
    ],
)
def test_names_that_start_with_numbers_are_names(tmp_path, names):
    (tmp_path / "classes").write_text("\n".join(names))
    (found,) = mappings(sorted(names), 3, from_user(tmp_path / "classes", 3), [])
    assert found.names == names
    assert found.indices == {name: i for i, name in enumerate(names)}


def test_a_table_with_images_in_several_folders_takes_the_one_named_like_it(tmp_path):
    for folder in ("train_images", "test_images"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "7.png").touch()
    for name in ("train.csv", "labels.csv"):
        (tmp_path / name).write_text("id,label\n7,cat\n")
    assert read_table(tmp_path / "train.csv").ids == ["train_images/7.png"]
    with pytest.raises(InputError, match="test_images or train_images"):
        read_table(tmp_path / "labels.csv")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cat\ndog\n", "there are 2"),
        ("label\ncat\ndog\n", "there are 2"),
        ("My pets\ncat\nsea lion\ndog\n", "there are 4, starting with 'My pets'"),
        ("0,cat\n1,sea lion\n1,dog\n", "not numbered"),
        ('["cat", "dog"', "not valid JSON"),
        ('["cat", null, "dog"]', "null"),
        ('{"0": "cat", "1": NaN, "2": "dog"}', "null"),
    ],
)
def test_wrong_class_names_are_explained(tmp_path, text, cause):
    (tmp_path / "classes").write_text(text)
    with pytest.raises(InputError, match=cause):
        from_user(tmp_path / "classes", 3)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yaml", "path: ../sets  # root\nnames:\n  0: no\n  1: '007'  # agent\n  2: a, b\n"),
        ("data.yml", "nc: 3\nnames: [no, 007, 'a, b']"),
        ("data.yaml", "007: 1\nno: 0\n'a, b': 2"),
        ("data.toml", 'names = ["no", "007", "a, b"]  # in order'),
        ("data.toml", '[classes]\n0 = "no"\n1 = "007"\n2 = "a, b"'),
    ],
)
def test_class_names_in_yaml_and_toml(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert [x.shown for x in from_user(tmp_path / name, 3)] == ["no", "007", "a, b"]


@pytest.mark.parametrize("number", ["12", "12.0", "1.200000000000000000e+01"])
def test_a_numeric_label_reads_the_same_however_it_was_written(table, number):
    assert table(f"a/1.png,{number}") == {"a/1.png": "12"}
