"""Pictures of coloured squares, and a detector, a segmenter and a tagger that are built to see them.

A picture is 64 by 48, and a model's input 32 by 32. Letterboxed, each square fills one cell of 8.
"""

import json

import numpy as np
from PIL import Image

from support import write_model

COLOURS = ["red", "green", "blue"]
WIDTH, HEIGHT, SIDE = 64, 48, 16
# Each colour's lead over the other two. Channels 3 to 5 repeat them, and carry little weight.
LEADS = np.tile(1.5 * np.eye(3) - 0.5, (2, 1))[:, :, None, None]
TRUNK = "c = Conv(x, leads)\n a = Relu(c)\n"


class Scenes:
    def __init__(self, count, seed=0):
        rng = np.random.default_rng(seed)
        self.pixels = rng.integers(104, 124, (count, HEIGHT, WIDTH, 3), np.uint8)
        self.masks = np.zeros((count, HEIGHT, WIDTH), np.uint8)
        # For each picture: (class, left, top).
        self.squares = []
        for image, mask in zip(self.pixels, self.masks, strict=True):
            cells = rng.choice(8, rng.integers(1, 4), replace=False).tolist()
            own = [(int(rng.integers(3)), SIDE * (x % 4), 8 + SIDE * (x // 4)) for x in cells]
            for label, left, top in own:
                place = np.s_[top : top + SIDE, left : left + SIDE]
                image[place] = 20 + rng.integers(190, 230) * np.eye(3)[label]
                mask[place] = label + 1
            self.squares.append(own)
        self.names = [f"{row:03}.png" for row in range(count)]

    def count(self, label):
        return sum(own == label for squares in self.squares for own, _, _ in squares)

    def tags(self, row):
        return sorted({label for label, _, _ in self.squares[row]})

    def write_images(self, folder, masks=False):
        folder.mkdir(parents=True)
        for name, image in zip(self.names, self.masks if masks else self.pixels, strict=True):
            Image.fromarray(image).save(folder / name)
        return folder

    def write_yolo(self, root):
        self.write_images(root / "images/val")
        (root / "labels/val").mkdir(parents=True)
        for name, squares in zip(self.names, self.squares, strict=True):
            lines = [
                f"{label} {(left + 8) / WIDTH} {(top + 8) / HEIGHT} {SIDE / WIDTH} {SIDE / HEIGHT}\n"
                for label, left, top in squares
            ]
            (root / "labels/val" / name).with_suffix(".txt").write_text("".join(lines))
        (root / "data.yaml").write_text(f"val: images/val\nnames: {COLOURS}\n")
        return root

    def coco(self):
        """With ids that are neither indices nor in the model's order."""
        ids = [7, 3, 12]
        return {
            "images": [
                {"id": row, "file_name": name, "width": WIDTH, "height": HEIGHT}
                for row, name in enumerate(self.names)
            ],
            "annotations": [
                {"image_id": row, "category_id": ids[label], "bbox": [left, top, SIDE, SIDE]}
                for row, squares in enumerate(self.squares)
                for label, left, top in squares
            ],
            "categories": [{"id": x, "name": name} for x, name in zip(ids, COLOURS, strict=True)],
        }


def _head(lost):
    """[3, 6]. A class that is `lost` is never seen."""
    weights = np.hstack([11 * np.eye(3), np.eye(3)])
    weights[list(lost)] = 0
    return weights


def _write(path, outputs, body, names, **weights):
    metadata = f'<ir_version: 8, opset_import: ["" : 13], metadata_props: ["names" : "{names}"]>'
    text = f"{metadata} g (float[N, 3, 32, 32] x) => ({outputs}) {{ {TRUNK} {body} }}"
    return write_model(path, text, leads=LEADS, **weights)


def detector(path, lost=(), names=COLOURS):
    """Its output is as YOLOv8's."""
    body = """d = Conv<strides = [8, 8]>(a, pool)\n b = Relu(d)
        logits = Conv(b, head, bias)\n s = Sigmoid(logits)\n shift = Conv(b, nudge)
        boxes = Add(shift, cells)\n both = Concat<axis = 1>(boxes, s)\n found = Reshape(both, table)"""
    rows, columns = np.indices((4, 4)) * 8.0 + 4
    return _write(
        path, "float[N, 7, 16] found", body, names,
        pool=np.eye(6)[:, :, None, None] * np.ones((8, 8)) / 64,
        head=_head(lost)[:, :, None, None], bias=np.full(3, -6.0), nudge=np.full((4, 6, 1, 1), 0.05),
        cells=np.stack([columns, rows, *np.full((2, 4, 4), 8.0)]), table=np.array([0, 7, 16]),
    )  # fmt: skip


def segmenter(path, lost=()):
    head = np.vstack([np.zeros(6), _head(lost)])[:, :, None, None]
    body = "d = Conv(a, same)\n b = Relu(d)\n map = Conv(b, head, bias)"
    return _write(
        path, "float[N, 4, 32, 32] map", body, ["background", *COLOURS],
        same=np.eye(6)[:, :, None, None], head=head, bias=np.array([5.0, 0, 0, 0]),
    )  # fmt: skip


def tagger(path, lost=()):
    body = """p = GlobalMaxPool(a)\n f = Flatten(p)
        logits = Gemm<transB = 1>(f, head, bias)\n tags = Sigmoid(logits)"""
    return _write(path, "float[N, 3] tags", body, COLOURS, head=_head(lost), bias=np.full(3, -6.0))


def write_json(path, contents):
    path.write_text(json.dumps(contents))
    return path
