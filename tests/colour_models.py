"""A model of each task that sees the squares of `scenes`, from weights that a test can harm."""

from dataclasses import dataclass, field

import numpy as np

from scenes import COLOURS, LEADS
from support import write_folders, write_model

TASKS = ["classify", "multi-label", "detect", "segment"]
OUTPUTS = {"classify": "3", "multi-label": "3", "detect": "7, 16", "segment": "4, 32, 32"}
POOLED = """p = GlobalMaxPool(a)\n f = Flatten(p)\n"""
BODIES = {
    "classify": POOLED + "y = Gemm<transB = 1>(f, head, bias)",
    "multi-label": POOLED + "logits = Gemm<transB = 1>(f, head, bias)\n y = Sigmoid(logits)",
    "detect": """d = Conv<strides = [8, 8]>(a, pool)\n b = Relu(d)
        logits = Conv(b, head, bias)\n s = Sigmoid(logits)\n shift = Conv(b, nudge)
        boxes = Add(shift, cells)\n both = Concat<axis = 1>(boxes, s)\n y = Reshape(both, table)""",
    "segment": "d = Conv<pads = [1, 1, 1, 1]>(a, blur)\n b = Relu(d)\n y = Conv(b, head, bias)",
}


@dataclass
class Weights:
    """Two channels see each colour, and either is enough. So no one channel flips anything."""

    # [6 channels, 3 colours of the input], [3 classes, 6 channels] and [3 classes].
    leads: np.ndarray = field(default_factory=lambda: LEADS[:, :, 0, 0].copy())
    head: np.ndarray = field(default_factory=lambda: 7 * np.tile(np.eye(3), 2))
    bias: np.ndarray = field(default_factory=lambda: np.full(3, -4.0))
    names: list = field(default_factory=lambda: list(COLOURS))
    # A detector's, in pixels: what is added to each box's centre and size.
    box_error: tuple = (0, 0, 0, 0)
    # A segmenter's 3x3 filter on its maps.
    blur: np.ndarray = field(default_factory=lambda: np.pad([[1.0]], 1))

    def save(self, path, task):
        names = self.names
        weights = {"leads": self.leads[:, :, None, None], "head": self.head, "bias": self.bias}
        if task == "detect":
            rows, columns = np.indices((4, 4)) * 8.0 + 4
            cells = np.stack([columns, rows, *np.full((2, 4, 4), 8.0)])
            weights |= {
                "pool": np.eye(6)[:, :, None, None] * np.ones((8, 8)) / 64,
                "head": self.head[:, :, None, None],
                "nudge": np.full((4, 6, 1, 1), 0.02),
                "cells": cells + np.reshape(self.box_error, (4, 1, 1)),
                "table": np.array([0, 7, 16]),
            }
        if task == "segment":
            names = ["background", *names]
            weights |= {
                "blur": np.eye(6)[:, :, None, None] * self.blur,
                "head": np.vstack([np.zeros(6), self.head])[:, :, None, None],
                "bias": np.append(0, self.bias),
            }
        text = f"""<ir_version: 8, opset_import: ["" : 13], metadata_props: ["names" : "{names}"]>
            g (float[N, 3, 32, 32] x) => (float[N, {OUTPUTS[task]}] y) {{
                c = Conv(x, leads)\n a = Relu(c)\n {BODIES[task]}
            }}"""
        return write_model(path, text, **weights)


def labelled_data(drawn, task, root):
    """Writes the scenes with this task's labels. Returns the options that audit them."""
    options = {"preprocess": "unit", "fit": "squash", "holdout": 0, "images": False}
    options["channel_order"] = "rgb"
    if task == "detect":
        return options | {"data": drawn.write_yolo(root), "fit": "letterbox"}
    if task == "classify":
        # Only the first square's colour is left in each picture.
        labels = [squares[0][0] for squares in drawn.squares]
        is_other = (drawn.masks > 0) & (drawn.masks != np.add(labels, 1)[:, None, None])
        pixels = np.where(is_other[..., None], np.uint8(114), drawn.pixels)
        return options | {"data": write_folders(root, pixels, labels, COLOURS)}
    images = drawn.write_images(root / "flat")
    if task == "segment":
        return options | {"data": images, "masks": drawn.write_images(root / "masks", masks=True)}
    rows = (
        f"flat/{name},{'|'.join(COLOURS[tag] for tag in drawn.tags(row))}\n"
        for row, name in enumerate(drawn.names)
    )
    (root / "tags.csv").write_text("image,tags\n" + "".join(rows))
    return options | {"data": root / "tags.csv"}
