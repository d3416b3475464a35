"""Keep the pictures that the report shows, so that it can be drawn from the record alone."""

from weaklink.data.prepare import Prepared
from weaklink.data.thumbnails import jpeg, picture
from weaklink.model import Model
from weaklink.record.folder import Record
from weaklink.report.selection import Selection, image_key


def take_pictures(record: Record, model: Model, data: Prepared) -> dict[str, bytes]:
    rows = {digest: row for row, digest in enumerate(data.hashes)}
    wanted = {image["hash"] for image in Selection(record).images()}
    return {image_key(digest): jpeg(picture(data, rows[digest])) for digest in sorted(wanted)}
