"""Pictures of a shortcut: images that carry it, and others with it pasted on."""

from weaklink.audit.report.keys import GALLERY, shortcut_key
from weaklink.audit.shortcuts.search import Proof
from weaklink.page.overlays import outlined
from weaklink.page.thumbnails import picture, plain_jpeg
from weaklink.subject.prepared import Prepared


def shortcut_pictures(proof: Proof, data: Prepared) -> dict[str, bytes]:
    """Make the JPEG files that the report shows, by the keys that it looks up."""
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
