"""A check writes over nothing but its own outputs, and never loses the text that it adds to."""

import contextlib
import resource
import shutil
import signal
from pathlib import Path

import pytest

from support import DEMO_MODEL, run
from weaklink.errors import InputError, ServiceError
from weaklink.gate import outputs
from weaklink.gate.destinations import END, check_destinations, write_output, write_section
from weaklink.gate.findings import Finding, Verdict
from weaklink.gate.review import Review

VERDICT = Verdict([Finding("<testsuite </html>", False, "It is worse.")])
JUNIT = outputs.junit(VERDICT)
PAGE = outputs.html(Review("m.onnx", VERDICT))


def summary(status):
    return f"### weaklink check {status}\n\n**It {status}.**\n"


@contextlib.contextmanager
def room_for(size):
    """No file can grow past this many bytes, as on a disk that fills."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_the_command_spares_a_model_even_when_the_check_cannot_run(tmp_path):
    shutil.copy(DEMO_MODEL, tmp_path / "model.onnx")
    result = run("check", "nowhere", "--html", "r.html", "--junit", "model.onnx", cwd=tmp_path)
    assert result.returncode == 2
    assert "did not write it" in result.stderr
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [DEMO_MODEL.read_bytes()]


@pytest.mark.parametrize(
    "content",
    [
        b"min_accuracy = 0.5\n",
        JUNIT.replace(b'name="weaklink"', b'name="pytest"'),
        JUNIT.replace(b"</testsuites>", b'<testsuite name="pytest"/></testsuites>'),
        PAGE.replace(b"weaklink review</title>", b"weaklink audit</title>"),
        PAGE + b"My own notes.",
    ],
    ids=["text", "another's JUnit", "merged JUnit", "another page", "a page with notes"],
)
def test_a_file_of_anothers_is_refused_also_behind_a_link(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    (tmp_path / "link").symlink_to("file")
    for name in ("file", "link"):
        with pytest.raises(InputError, match="did not write it"):
            check_destinations([tmp_path / name], None, None)


@pytest.mark.parametrize("content", [JUNIT, PAGE, b""], ids=["JUnit", "page", "empty"])
def test_our_own_output_and_an_empty_file_are_written_over(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    check_destinations([tmp_path / "file", Path("/dev/null")], Path("/dev/null"), None)
    write_output(tmp_path / "file", b"new")
    assert (tmp_path / "file").read_bytes() == b"new"


def test_markdown_is_added_to_no_model_no_rules_and_no_other_output(tmp_path):
    rules = tmp_path / "rules.toml"
    rules.write_text("min_accuracy = 0.5\n")
    with pytest.raises(InputError, match="not plain text"):
        check_destinations([], DEMO_MODEL, rules)
    with pytest.raises(InputError, match="holds the rules"):
        check_destinations([], rules, rules)
    with pytest.raises(InputError, match="two outputs"):
        check_destinations([tmp_path / "new"], tmp_path / "sub/../new", rules)


@pytest.mark.parametrize("is_released", [False, True])
def test_a_review_replaces_the_last_and_keeps_all_else(tmp_path, is_released):
    notes = tmp_path / "notes.md"
    notes.write_bytes(b"Caf\xe9\n")
    notes.chmod(0o640)
    (tmp_path / "link.md").symlink_to(notes)
    if is_released:
        notes.write_bytes(b"Caf\xe9\n" + f"{summary('passed')}\n{END}\n".encode())
    else:
        write_section(notes, summary("passed"))
    notes.write_bytes(notes.read_bytes() + b"After.\n")
    write_section(tmp_path / "link.md", summary("failed"))
    text = notes.read_text("latin-1")
    assert text.startswith("Café")
    assert text.endswith("After.\n")
    assert "passed" not in text
    assert text.count("It failed") == 1
    assert notes.stat().st_mode & 0o777 == 0o640
    assert (tmp_path / "link.md").is_symlink()


def test_a_remark_within_a_review_is_kept(tmp_path):
    notes = tmp_path / "notes.md"
    write_section(notes, summary("failed"))
    edited = notes.read_text().replace("**It", "We accept this.\n**It")
    notes.write_text(edited)
    write_section(notes, summary("passed"))
    assert notes.read_text().startswith(edited)
    assert "It passed" in notes.read_text()


@pytest.mark.parametrize("has_review", [False, True])
def test_a_full_disk_leaves_the_markdown_as_it_was(tmp_path, has_review):
    notes = tmp_path / "notes.md"
    if has_review:
        write_section(notes, summary("passed"))
    with notes.open("a") as file:
        file.write("My own text.\n" * 50)
    before = notes.read_bytes()
    with pytest.raises(ServiceError, match="Cannot write"), room_for(len(before) + 20):
        write_section(notes, summary("failed") * 10)
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [before]


def test_a_page_that_a_full_disk_cut_short_does_not_block_the_next_run(tmp_path):
    with pytest.raises(ServiceError, match="Cannot write"), room_for(100):
        write_output(tmp_path / "r.html", PAGE)
    assert (tmp_path / "r.html").read_bytes() == b""
