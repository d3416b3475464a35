"""The kinds of folder that a check reads."""

from pathlib import Path

from weaklink.audit.record import AuditFolder
from weaklink.errors import InputError

# Each kind is known by one file.
CHECKED_RECORDS = {
    AuditFolder.marker: "an audit",
    "compare.json": "a comparison",
    "stress.json": "a stress test",
}


def require_same_kind(baseline: Path, marker: str) -> None:
    """Refuses a baseline that is of another kind than the folder with this marker."""
    held = [other for other in CHECKED_RECORDS if (baseline / other).exists()]
    if held and marker not in held:
        wanted = CHECKED_RECORDS[marker]
        raise InputError(
            f"{baseline} holds {CHECKED_RECORDS[held[0]]}, and the folder to check holds {wanted}. "
            f"Give --against {wanted} of the earlier model."
        )
