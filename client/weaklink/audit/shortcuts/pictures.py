"""Pictures of a shortcut: images that carry it, and others with it pasted on."""

from weaklink.audit.report.keys import GALLERY, shortcut_key
from weaklink.audit.shortcuts.search import Proof
from weaklink.page.overlays import outlined
from weaklink.page.thumbnails import picture, plain_jpeg
from weaklink.subject.prepared import Prepared


def shortcut_pictures(proof: Proof, data: Prepared) -> dict[str, bytes]:
    size = data.input_format.size
    pictures = {}
    for place, patch in enumerate(proof.patches[:GALLERY]):
        marked = outlined(picture(data, patch.row), patch.window.box(size))
        pictures[shortcut_key(proof.index, "carrier", place)] = plain_jpeg(marked)
    window = proof.patches[0].window
    corners = window.left, window.top, window.left + window.width, window.top + window.height
    cut = picture(data, proof.patches[0].row).crop(corners)
    for place, row in enumerate(proof.recipients[:GALLERY]):
        recipient = picture(data, row)
        recipient.paste(cut, corners)
        pictures[shortcut_key(proof.index, "pasted", place)] = plain_jpeg(
            outlined(recipient, window.box(size))
        )
    return pictures
