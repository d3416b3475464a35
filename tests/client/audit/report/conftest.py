import functools
import zipfile

import numpy as np
import pytest

import scenes
import weaklink
from support import DEMO_MODEL, ROOT, flat_images, two_layers

SQUASHED = {"preprocess": "unit", "fit": "squash"}


@pytest.fixture(scope="package")
def audits(client, ready, shared, short_audit):
    """Returns a function that gives the saved audit of a kind. Each is made once for all tests."""
    drawn = scenes.Scenes(60)

    def some(count):
        return ready[0][:count], ready[1][:count]

    def with_no_flips(root):
        # No channel is needed: each class has two of its own.
        twice = np.repeat(np.eye(3), 2, axis=0)
        sturdy = two_layers(root / "sturdy.onnx", twice, twice @ twice.T, twice.T)
        images = flat_images(*(np.roll((1 + i / 99, 0.1, 0.1), i) for i in range(30)))
        client.audit(sturdy, (images, np.arange(30) % 3), root / "audit")

    def of_first_format(root):
        zipfile.ZipFile(ROOT / "tests/fixtures/format1.zip").extractall(root)
        weaklink.load(root / "audit").report()

    def of_detector(root):
        data = drawn.write_yolo(root / "yolo") / "data.yaml"
        client.audit(scenes.detector(root / "d.onnx"), data, root / "audit", preprocess="unit")

    def of_segmenter(root):
        model = scenes.segmenter(root / "s.onnx")
        images = drawn.write_images(root / "flat")
        masks = drawn.write_images(root / "masks", masks=True)
        client.audit(model, images, root / "audit", masks=masks, **SQUASHED)

    def of_tagger(root):
        tags = np.array([np.isin(range(3), drawn.tags(row)) for row in range(60)], int)
        model = scenes.tagger(root / "t.onnx")
        client.audit(model, (drawn.pixels, tags), root / "audit", **SQUASHED)

    makers = {
        "sample": lambda root: client.audit(DEMO_MODEL, some(300), root / "audit", sample=4),
        "means": lambda root: client.audit(DEMO_MODEL, some(80), root / "audit", suppress="mean"),
        "unlabelled": lambda root: client.audit(DEMO_MODEL, ready[0][:50], root / "audit"),
        "no flips": with_no_flips,
        "release": of_first_format,
        "detector": of_detector,
        "segmenter": of_segmenter,
        "tagger": of_tagger,
    }

    @functools.cache
    def audit(kind):
        if kind == "demo":
            return short_audit
        return weaklink.load(shared.folder(f"report of {kind}", makers[kind]) / "audit")

    return audit
