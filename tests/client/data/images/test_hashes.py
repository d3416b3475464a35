"""One hash tells whether a file has changed, and another whether two files hold one picture."""

import numpy as np
from PIL import Image

from weaklink.data.images.hashes import content_hash, distinct_rows, fingerprint, first_copies
from weaklink.data.images.pixels import InputFormat
from weaklink.data.images.scan import scan
from weaklink.data.sources.opening import open_data
from weaklink.progress import Reporter

VALUES = np.arange(6, dtype=np.uint8).reshape(2, 3)
# Version 0.2.0 gave these, and its records hold hashes like them.
FILE_HASH = "7365d029861e32c521f8089b00a6fb32daf0615025b69b599d1ce53501b845c2"
VALUES_HASH = "5ad228d7cb3c776c28c3a4bf6241b9ef95e228d1b3d671103fe5970ca2f18341"
FINGERPRINT = "969e137f434cf4ab20b43871b774da6791e017d805dbad0a8ccf887202476a57"


def test_the_hashes_that_records_store_stay_the_same(tmp_path):
    (tmp_path / "file").write_bytes(b"a file")
    assert content_hash(tmp_path / "file") == content_hash(b"a file") == FILE_HASH
    assert content_hash(np.asfortranarray(VALUES)) == VALUES_HASH
    assert content_hash(Image.fromarray(VALUES)) == VALUES_HASH
    assert fingerprint([["a.png"], [1, None]]) == FINGERPRINT


def test_a_copy_in_another_format_is_another_file_and_the_same_picture(tmp_path):
    pictures = {"a.png": VALUES, "b.png": VALUES.reshape(3, 2), "c.bmp": VALUES}
    for name, values in pictures.items():
        Image.fromarray(values).save(tmp_path / name)
    grey = InputFormat((1, 0, 0), 0, "float32")
    scanned = scan(open_data(tmp_path, Reporter()), grey, Reporter())
    assert len(set(scanned.hashes)) == 3
    assert first_copies(scanned.value_hashes).tolist() == [0, 1, 0]
    assert distinct_rows(scanned.value_hashes).tolist() == [0, 1]
