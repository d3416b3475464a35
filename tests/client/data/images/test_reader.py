"""An image is decoded once to check it, and once to use it."""

import io
from collections import Counter

import numpy as np
import pytest
from PIL import ExifTags, Image

from support import DEMO_CLASSES, DEMO_MODEL, flip_set, write_folders
from weaklink.data.images import pixels, spool
from weaklink.data.images.image_files import decode_file, upright_size


@pytest.fixture
def folder(fashion, tmp_path):
    """Not at the model's size, so that several geometries are tried."""
    larger = [np.asarray(Image.fromarray(x).resize((56, 56))) for x in fashion[0][:80]]
    return write_folders(tmp_path / "val", larger, fashion[1][:80], DEMO_CLASSES)


@pytest.mark.usefixtures("quick_analyses")
def test_an_audit_decodes_each_image_twice_and_a_full_spool_changes_nothing(
    client, folder, tmp_path, monkeypatch
):
    decoded = Counter()

    def counting(content, *rest):
        decoded[content] += 1
        return decode_file(content, *rest)

    monkeypatch.setattr(pixels, "decode_file", counting)
    options = {"sample": 30, "layers": ["relu3", "relu4"]}
    spooled = client.audit(DEMO_MODEL, folder, tmp_path / "out", **options)
    assert len(decoded) == 80
    assert set(decoded.values()) == {2}

    monkeypatch.setattr(spool, "MOST_BYTES", 5000)
    unspooled = client.audit(DEMO_MODEL, folder, **options)
    assert max(decoded.values()) > 5
    assert flip_set(unspooled) == flip_set(spooled)
    assert unspooled.weakest == spooled.weakest
    assert unspooled.record.pictures == spooled.record.pictures


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_size_from_the_header_is_the_decoded_size(kind, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    file = io.BytesIO()
    Image.new("RGB", (30, 20)).save(file, kind, exif=exif)
    assert upright_size(file.getvalue()) == decode_file(file.getvalue(), 3, 2).shape[:2]
