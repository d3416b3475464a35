"""Pictures of a shortcut: images that carry it, and others with it put on."""

from weaklink.audit.report.keys import GALLERY, shortcut_key
from weaklink.audit.shortcuts.looks.known import KnownLook
from weaklink.audit.shortcuts.looks.search import LookProof
from weaklink.audit.shortcuts.search import Proof
from weaklink.conditions.changed import levels_of
from weaklink.page.overlays import outlined
from weaklink.page.thumbnails import MAP_SIDE, as_image, picture, plain_jpeg, thumbnail
from weaklink.subject.prepared import Prepared

# The report shows this many pictures of a look in each of its four forms.
LOOK_PICTURES = 4


def shortcut_pictures(proof: Proof | LookProof, data: Prepared) -> dict[str, bytes]:
    """Make the JPEG files that the report shows, by the keys that it looks up."""
    return _of_look(proof, data) if isinstance(proof, LookProof) else _of_patch(proof, data)


def _of_look(proof: LookProof, data: Prepared) -> dict[str, bytes]:
    shortcut = proof.shortcut
    look = KnownLook(data, shortcut)
    own = proof.examples[:LOOK_PICTURES]
    others = proof.recipients[:LOOK_PICTURES]
    series = {
        "carrier": levels_of(data, own),
        "removed": look.removed(own),
        "before": levels_of(data, others),
        "after": look.given(others),
    }
    return {
        shortcut_key(shortcut.class_index, f"{shortcut.kind}-{role}", place): thumbnail(
            as_image(levels), MAP_SIDE
        )
        for role, images in series.items()
        for place, levels in enumerate(images)
    }


def _of_patch(proof: Proof, data: Prepared) -> dict[str, bytes]:
    index = proof.shortcut.class_index
    examples = proof.shortcut.examples
    pictures = {}
    for place, patch in enumerate(proof.patches[:GALLERY]):
        carrier = outlined(picture(data, patch.row), examples[place].box)
        pictures[shortcut_key(index, "carrier", place)] = plain_jpeg(carrier)
    window = proof.patches[0].window
    corners = window.left, window.top, window.left + window.width, window.top + window.height
    cut = picture(data, proof.patches[0].row).crop(corners)
    for place, row in enumerate(proof.recipients[:GALLERY]):
        recipient = picture(data, row)
        recipient.paste(cut, corners)
        marked = outlined(recipient, examples[0].box)
        pictures[shortcut_key(index, "pasted", place)] = plain_jpeg(marked)
    return pictures
