"""A made-up audit of 1,000 classes, 50,000 images and a million flips, which hardly compresses."""

import dataclasses

import numpy as np
import pyarrow as pa
from PIL import Image

import weaklink
from support import class_flips
from weaklink.audit.confusion.graphs import build_graphs
from weaklink.audit.report.keys import image_key
from weaklink.page.thumbnails import jpeg

IMAGES = 50_000
FLIPS = 1_000_000
CLASSES = 1000


def large_audit(small):
    """It has the layers of a small audit, each made 2,500 channels wide."""
    rng = np.random.default_rng(0)
    layers = [layer.model_copy(update={"channels": 2500}) for layer in small.layers]
    labels = np.arange(IMAGES) % CLASSES
    predictions = np.where(rng.random(IMAGES) < 0.75, labels, rng.integers(CLASSES, size=IMAGES))
    predictions[0] = labels[0]
    ids = [f"n{label:08}/ILSVRC2012_val_{row:08}.JPEG" for row, label in enumerate(labels)]
    hashes = [f"{row:020}" for row in range(IMAGES)]
    images = pa.table(
        {
            "image": ids,
            "label": labels,
            "prediction": predictions,
            "runner_up": (labels + 2) % CLASSES,
        }
        | {name: rng.random(IMAGES) for name in ("margin", "confidence", "label_probability")}
        | {"split": ["swept"] * IMAGES, "hash": hashes}
    )
    # One image that many channels flip alike ties them all.
    tied = [(place, 0, index) for place in range(len(layers)) for index in range(100)]
    others = np.c_[
        np.zeros(FLIPS, int), rng.integers(1, IMAGES, FLIPS), rng.integers(2500, size=FLIPS)
    ]
    layer, image, channel = np.r_[tied, others].T
    after = (
        predictions[image] + np.where(image, rng.integers(1, CLASSES, len(image)), 900)
    ) % CLASSES
    flips = class_flips(layer, image, channel, labels[image], predictions[image], after)
    graphs = build_graphs(flips[flips.image == 0], layers, "pairs")
    stable = {
        k: x.model_copy(update={"stability": [1.0] * len(x.channels)})
        for k, x in graphs.by_name().items()
    }
    changes = {
        "classes": [f"a rather long class name {index}" for index in range(CLASSES)],
        "layers": layers,
        "graphs": graphs.model_copy(update=stable),
        "per_class": [],
        "counts": small.summary.counts.model_copy(update={"swept": IMAGES}),
    }
    noise = jpeg(Image.fromarray(rng.integers(256, size=(88, 88, 3), dtype=np.uint8)))
    record = dataclasses.replace(
        small.record,
        summary=small.summary.model_copy(update=changes),
        flips=flips.to_table(layers, ids),
        images=images,
        rest=None,
        pictures={image_key(digest): noise for digest in hashes[:4000]},
    )
    return weaklink.Audit(record)
