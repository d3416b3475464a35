from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import scenes
from weaklink.audit.options import AuditOptions
from weaklink.audit.steps import AuditCommand
from weaklink.progress import Reporter

NAMES = ["background", *scenes.COLOURS]


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """Twelve scenes, with masks of four classes."""
    found = scenes.Scenes(12)
    images = found.write_images(tmp_path_factory.mktemp("masks") / "images")
    return SimpleNamespace(images=images, masks=found.masks, pixels=found.pixels, names=found.names)


@pytest.fixture(scope="session")
def segmenter(client, tmp_path_factory):
    """Makes a model that gives the background, red, green and blue these classes."""
    models = {}

    def made(classes=(0, 1, 2, 3), count=4):
        if (classes, count) not in models:
            head, bias = np.zeros((count, 6, 1, 1)), np.full(count, -9.0)
            for colour, own in enumerate(classes[1:]):
                head[own, colour], bias[own] = 12, 0
            bias[classes[0]] = 5
            names = NAMES if count == 4 else []
            path = tmp_path_factory.mktemp("segmenter") / "model.onnx"
            outputs = f"float[N, {count}, 32, 32] map"
            scenes._write(path, outputs, "map = Conv(a, head, bias)", names, head=head, bias=bias)
            models[classes, count] = client.upload(path)
        return models[classes, count]

    return made


@pytest.fixture
def saved(drawn, tmp_path):
    """Saves arrays or images as the scenes' masks, and gives their folder."""

    def save(masks, name="{}.png", **how):
        for image, mask in zip(drawn.names, masks, strict=True):
            path = tmp_path / "masks" / name.format(image.removesuffix(".png"))
            path.parent.mkdir(parents=True, exist_ok=True)
            (mask if isinstance(mask, Image.Image) else Image.fromarray(mask)).save(path, **how)
        return tmp_path / "masks"

    return save


@pytest.fixture
def read(drawn):
    """Reads the data as an audit does, and gives each pixel's class at the image's size."""

    def classes(model, data=None, **given):
        given = {"preprocess": "unit", "fit": "squash", "holdout": 0} | given
        command = AuditCommand(AuditOptions.checked(given), None, Reporter())
        subject, prepared = command.prepare(model.transport, model, data or drawn.images)
        truth = prepared.truth
        places = [truth.masks.places(row) for row in range(len(prepared.dataset))]
        return SimpleNamespace(
            classes=np.array(truth.classes)[np.stack(places)],
            source=subject.reading.classes.source,
        )

    return classes
