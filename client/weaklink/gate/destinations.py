"""Write to a path that the user names, which may be a link, a device, or a file that others share."""

import contextlib
import hashlib
import os
import re
import shutil
import sys
from pathlib import Path

from weaklink.errors import InputError
from weaklink.gate.folders import CHECKED_RECORDS
from weaklink.records.files import cannot_write, replacing
from weaklink.records.run_folder import reserved_names

END = "<!-- end of weaklink check -->"
# One of our summaries runs up to its end mark or, if it has none, to the end of its table.
OUR_SECTION = re.compile(
    rf"^### weaklink check .*\n(?:(?:(?!### weaklink check ).*\n)*?{END}\n|\n(?:\|.*\n)+)".encode(),
    re.MULTILINE,
)
# It stands before the end mark, and shows whether someone has since written within the summary.
CHECKSUM = re.compile(rb"^<!-- checksum (\w+) -->\n", re.MULTILINE)
# These match the whole of a page, and of a JUnit file, that a check wrote.
# Names within them are escaped.
OUR_PAGE = re.compile(rb"<!doctype html>.*: weaklink review</title>.*</html>\s*", re.DOTALL)
OUR_JUNIT = re.compile(
    rb'(?:<\?xml[^>]*>\s*)?<testsuites[^>]*>\s*<testsuite name="weaklink"'
    rb"(?:(?!<testsuite).)*</testsuites>\s*",
    re.DOTALL,
)
# No file of a check's is larger, and no text has these bytes near its start.
LARGEST_OUTPUT = 64 << 20
NOT_TEXT = re.compile(rb"[\x00-\x08]")
SNIFFED_BYTES = 8192


def check_destinations(written: list[Path], added_to: Path | None, rules: Path | None) -> None:
    """Refuse, before anything is written, whatever would spoil a file. `added_to` takes the Markdown."""
    paths = [*written, *filter(None, [added_to])]
    for place, path in enumerate(paths):
        try:
            _check_place(path, paths[:place], rules)
        except OSError as error:
            raise cannot_write(path, error) from None
    for path in written:
        content = _read(path, LARGEST_OUTPUT)
        if content and not (OUR_PAGE.fullmatch(content) or OUR_JUNIT.fullmatch(content)):
            raise InputError(
                f"{path} exists, and `weaklink check` did not write it. Choose another name, or remove it."
            )
    if added_to and NOT_TEXT.search(_read(added_to, SNIFFED_BYTES)):
        raise InputError(
            f"{added_to} is not plain text in UTF-8, so a review cannot be added to it. Choose another name."
        )


def _check_place(path: Path, others: list[Path], rules: Path | None) -> None:
    real = Path(os.path.realpath(path))
    for marker, record in CHECKED_RECORDS.items():
        if real.name in reserved_names() and (real.parent / marker).exists():
            raise InputError(f"{path} is part of {record}. Choose another name.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if _is_stream(path):
        return
    if rules and _are_same(path, rules):
        raise InputError(f"{path} holds the rules. Choose another name.")
    if any(_are_same(path, other) for other in others):
        raise InputError(f"{path} is named for two outputs. Give each a name of its own.")


def write_section(path: Path, markdown: str) -> None:
    """Add to what others wrote. An earlier summary of ours is replaced, but not in a step summary."""
    body = f"{markdown}\n".encode(errors="backslashreplace")
    section = body + f"<!-- checksum {_checksum(body)} -->\n{END}\n".encode()
    earlier = _read(path)
    ours = list(OUR_SECTION.finditer(earlier))
    if not (ours and _is_untouched(ours[-1][0]) and _can_replace(path)):
        write_output(path, b"\n\n" * bool(earlier) + section, "ab")
        return
    # The others' text is in the new file too, so the old one stays until that is whole.
    real = path.resolve()
    with replacing(real) as file:
        shutil.copymode(real, file.name)
        file.write(earlier[: ours[-1].start()] + section + earlier[ours[-1].end() :])


def _checksum(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()[:12]


def _is_untouched(section: bytes) -> bool:
    """A summary with no checksum shows no sign of an edit."""
    if not (checksum := CHECKSUM.search(section)):
        return True
    has_same_body = checksum[1].decode() == _checksum(section[: checksum.start()])
    return has_same_body and section[checksum.end() :] == f"{END}\n".encode()


def _can_replace(path: Path) -> bool:
    """Tell whether a new file can take this one's place, and be the same to all who use it."""
    step_summary = os.environ.get("GITHUB_STEP_SUMMARY")
    if step_summary and _are_same(path, Path(step_summary)):
        return False
    real = path.resolve()
    return (
        real.stat().st_nlink == 1 and os.access(real, os.W_OK) and os.access(real.parent, os.W_OK)
    )


def _are_same(path: Path, other: Path) -> bool:
    try:
        return path.samefile(other)
    except OSError:
        return os.path.realpath(path) == os.path.realpath(other)


def _is_stream(path: Path) -> bool:
    """A device, a pipe or our own output holds nothing that could be lost."""
    return _is_our_output(path) or (path.exists() and not path.is_file())


def _is_our_output(path: Path) -> bool:
    """/dev/stdout is our output even when the shell has sent it to a file."""
    try:
        return any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2))
    except OSError:
        return False


def _read(path: Path, most: int = -1) -> bytes:
    """Read a file's start. A stream, and a file that does not exist, count as empty."""
    if _is_stream(path) or not path.exists():
        return b""
    try:
        with path.open("rb") as file:
            return file.read(most)
    except OSError as error:
        raise cannot_write(path, error) from None


def write_output(path: Path, content: bytes, mode: str = "wb") -> None:
    """Write in place, so that a link or a device stays what it is."""
    kept = None
    try:
        if _is_our_output(path):
            # Opening it again would write over what has been printed.
            is_stdout = os.path.samestat(path.stat(), os.fstat(1))
            print(content.decode(errors="replace"), file=sys.stdout if is_stdout else sys.stderr)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            kept = os.fstat(file.fileno()).st_size
            file.write(content)
    except BrokenPipeError:
        return
    except OSError as error:
        # A part of our output would spoil the file, and the next run would not know it for ours.
        if kept is not None:
            with contextlib.suppress(OSError):
                os.truncate(path, kept)
        raise cannot_write(path, error) from None
