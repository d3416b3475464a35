"""Files of names for concepts, as people write them."""

import pytest

from weaklink import InputError
from weaklink.concepts.names import read_names


@pytest.mark.parametrize(
    "text",
    [
        "relu1/1: stripes, thin\nrelu2/3 = edges\n",
        "Names\r\nname;id\r\nstripes, thin;RELU1/1\r\n;\r\nedges;relu2/3",
        'id,name,checked\nrelu1/1,"stripes, thin",yes\nrelu2/3,edges,no\n',
        '{\n  "relu1/1": "stripes, thin",\n  "relu2/3": "edges"\n}',
    ],
)
def test_concept_names_read_the_same_however_they_were_written(tmp_path, text):
    (tmp_path / "names").write_bytes(text.encode())
    assert read_names(tmp_path / "names") == {"relu1/1": "stripes, thin", "relu2/3": "edges"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("names.toml", '# Mine\n[names]\n"relu1/1" = "no: \\u00e9"  # sure\n"relu2/3" = "007"'),
        ("names.yaml", "---\nrelu1/1: 'no: é'  # sure\nrelu2/3: >-\n  007\n"),
        ("names.json", '{"relu1/1": "no: \\u00e9", "relu2/3": "007"}'),
        ("names.txt", 'relu1/1: no: é\nrelu2/3 "007"'),
    ],
)
def test_each_format_is_read_by_its_own_rules(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-8")
    assert read_names(tmp_path / name) == {"relu1/1": "no: é", "relu2/3": "007"}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("names.toml", 'relu1/1 = "a"', "cannot be parsed.*line 1"),
        ("names.yaml", "relu1/1: [a, b]", "does not map ids to names"),
        ("names.txt", "relu1/1: a\nrelu1/1: b", "Line 2"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_names(tmp_path / name)
