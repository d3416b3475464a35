"""Write to a path that the user names, which may be a link, a device, or a file that others share."""

import os
import re
import sys
from pathlib import Path

from weaklink.audit.record import AuditFolder
from weaklink.errors import InputError
from weaklink.folder.files import cannot_write
from weaklink.folder.run_folder import reserved_names

END = "<!-- end of weaklink check -->"
# One of our summaries: up to its end mark or, if it has none, to the end of its table.
OUR_SECTION = re.compile(
    rf"^### weaklink check .*\n(?:(?:(?!### weaklink check ).*\n)*?{END}\n|\n(?:\|.*\n)+)".encode(),
    re.MULTILINE,
)


def check_destination(path: Path) -> None:
    real = path.resolve()
    if real.name in reserved_names() and (real.parent / AuditFolder.marker).exists():
        raise InputError(f"{path} is part of an audit. Choose another name.")


def write_output(path: Path, content: bytes) -> None:
    """In place, so that a link or a device stays what it is."""
    _write(path, content, "wb")


def write_section(path: Path, markdown: str) -> None:
    """Add to what others wrote. An earlier summary of ours is replaced, but not in a step summary."""
    section = f"{markdown}\n{END}\n".encode(errors="backslashreplace")
    if not path.is_file() or _is_our_output(path):
        return _write(path, section, "ab")
    try:
        earlier = path.read_bytes()
    except OSError as error:
        raise cannot_write(path, error) from None
    step_summary = Path(os.environ.get("GITHUB_STEP_SUMMARY", ""))
    is_step_summary = step_summary.is_file() and path.samefile(step_summary)
    if (ours := list(OUR_SECTION.finditer(earlier))) and not is_step_summary:
        return _write(path, earlier[: ours[-1].start()] + section + earlier[ours[-1].end() :], "wb")
    return _write(path, b"\n\n" * bool(earlier) + section, "ab")


def _is_our_output(path: Path) -> bool:
    """As /dev/stdout is, even when the shell has sent it to a file."""
    try:
        return any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2))
    except OSError:
        return False


def _write(path: Path, content: bytes, mode: str) -> None:
    try:
        if _is_our_output(path):
            # Opening it again would write over what has been printed.
            is_stdout = os.path.samestat(path.stat(), os.fstat(1))
            print(content.decode(errors="replace"), file=sys.stdout if is_stdout else sys.stderr)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(content)
    except BrokenPipeError:
        return
    except OSError as error:
        raise cannot_write(path, error) from None
