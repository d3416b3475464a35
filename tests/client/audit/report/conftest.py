import zipfile

import numpy as np
import pytest

import scenes
import weaklink
from support import DEMO_MODEL, ROOT, flat_images, two_layers

SQUASHED = {"preprocess": "unit", "fit": "squash"}


def saved(audit, folder):
    audit.report(folder)
    return weaklink.Audit(audit.record, folder)


@pytest.fixture(scope="package")
def audits(client, ready, undisturbed, tmp_path_factory):
    """A function from a name to a saved audit of that kind. Each is made once."""
    root = tmp_path_factory.mktemp("audits")
    drawn = scenes.Scenes(60)
    flat = drawn.write_images(root / "flat")
    # No channel is needed: each class has two of its own.
    twice = np.repeat(np.eye(3), 2, axis=0)
    sturdy = two_layers(root / "sturdy.onnx", twice, twice @ twice.T, twice.T)
    plain = flat_images(*(np.roll((1 + i / 99, 0.1, 0.1), i) for i in range(30)))

    def old(folder):
        zipfile.ZipFile(ROOT / "tests/fixtures/format1.zip").extractall(root / "old")
        return saved(weaklink.load(root / "old/audit"), folder)

    def some(count):
        return ready[0][:count], ready[1][:count]

    tags = np.array([np.isin(range(3), drawn.tags(row)) for row in range(60)], int)
    makers = {
        "demo": lambda to: saved(undisturbed, to),
        "sample": lambda to: client.audit(DEMO_MODEL, some(300), to, sample=4),
        "means": lambda to: client.audit(DEMO_MODEL, some(200), to, suppress="mean"),
        "unlabelled": lambda to: client.audit(DEMO_MODEL, ready[0][:80], to),
        "no flips": lambda to: client.audit(sturdy, (plain, np.arange(30) % 3), to),
        "release": old,
        "detector": lambda to: client.audit(
            scenes.detector(root / "d.onnx"),
            drawn.write_yolo(root / "yolo") / "data.yaml",
            to,
            preprocess="unit",
        ),
        "segmenter": lambda to: client.audit(
            scenes.segmenter(root / "s.onnx"),
            flat,
            to,
            masks=drawn.write_images(root / "masks", masks=True),
            **SQUASHED,
        ),
        "tagger": lambda to: client.audit(
            scenes.tagger(root / "t.onnx"), (drawn.pixels, tags), to, **SQUASHED
        ),
    }
    made = {}

    def audit(name):
        if name not in made:
            made[name] = makers[name](root / name)
        return made[name]

    return audit
