"""The dictionary as the page carries it. `explorer/data.js` unpacks it.

Its long columns are arrays of integers. They and the descriptions are compressed, and are in base64.
"""

import base64
import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weaklink.arrays import Array
from weaklink.audit.confusion.pairs import image_keys
from weaklink.audit.report import descriptions, keys
from weaklink.audit.report.featured import Featured
from weaklink.audit.report.figures import Figures
from weaklink.audit.stored_decisions import BOX_COLUMNS
from weaklink.data.labels.lookup import class_arguments
from weaklink.layers import channel_numbers
from weaklink.page.thumbnails import has_patches, is_black
from weaklink.wording import printable

# The page holds as many whole images as stay within both of these. The swept ones go first.
MOST_FLIPS = 1_200_000
MOST_CASES = 150_000
# For all that is packed here. Pictures get what the rest leaves.
MOST_BYTES = 12_500_000
SPLITS = ("swept", "held_out", "unswept", "unscored")
# A box's sides, and a score, are kept in these parts of 1.
BOX_STEPS = 250
SCORE_STEPS = 1000


class EmbeddedDictionary:
    def __init__(self, figures: Figures, featured: Featured, drawings: Mapping[str, bytes]) -> None:
        """`drawings` are those of `weaklink visualize`, by name."""
        self._figures = figures
        self._featured = featured
        self._drawings = drawings
        record = figures.record
        self._numbers = channel_numbers(record.summary.layers)
        # A stable sort keeps the swept images in the order by which the flips number them.
        every = record.predictions
        every = every.take(np.argsort(_places(every["split"], pa.array(SPLITS)), kind="stable"))
        self._case_images = _places(image_keys(record.cases), image_keys(every))
        flips, cases = (
            np.bincount(x, minlength=len(every)).cumsum()
            for x in (figures.flips.image, self._case_images)
        )
        self._images = every[: int(np.sum((flips <= MOST_FLIPS) & (cases <= MOST_CASES)))]

    @property
    def bound(self) -> str:
        """Empty if the page holds every image."""
        figures = self._figures
        if len(self._images) == figures.predicted_images:
            return ""
        held = int(np.sum(figures.flips.image < len(self._images)))
        return (
            f"This page holds {len(self._images):,} of the {figures.predicted_images:,} images and {held:,} of the "
            f"{len(figures.flips):,} flips, and the dictionary counts only those. "
            "Python's `audit.dictionary` has them all."
        )

    def packed(self) -> dict[str, Any]:
        tables = {"flips": self._flip_columns(), "cases": self._case_columns()}
        columns = {
            table: {name: _packed_column(x) for name, x in own.items()}
            for table, own in tables.items()
        }
        described = self._described()
        pictures = self._pictures(MOST_BYTES - len(json.dumps([columns, _packed_json(described)])))
        hashes = self._images["hash"].to_pylist()
        described["pictureOf"] = {
            row: key for row, key in enumerate(map(keys.image_key, hashes)) if key in pictures
        }
        described["masksOf"] = {
            row: key for row, key in enumerate(map(keys.masks_key, hashes)) if key in pictures
        }
        described["flipPictures"] = self._flip_pictures(hashes, pictures)
        return {**columns, "described": _packed_json(described), "pictures": pictures}

    def _flip_columns(self) -> dict[str, Array]:
        figures = self._figures
        flips = figures.flips
        starts = np.array([self._numbers[layer.tensor, 0] for layer in figures.summary.layers])
        channels = starts[flips.layer] + flips.channel
        columns = {
            "image": flips.image,
            "channel": channels,
            "label": flips.label,
            "before": flips.before,
            "after": flips.after,
        }
        rows = np.lexsort((channels, flips.decision, flips.image))
        rows = rows[flips.image[rows] < len(self._images)]
        return {name: x[rows] for name, x in (columns | _boxes(figures.record.flips)).items()}

    def _case_columns(self) -> dict[str, Array]:
        cases = self._figures.record.cases
        columns = {
            "image": self._case_images,
            "label": cases["label"].to_numpy(),
            "prediction": cases["prediction"].to_numpy(),
            "score": np.nan_to_num(cases["confidence"].to_numpy() * SCORE_STEPS, nan=-1).round(),
        }
        rows = np.argsort(self._case_images, kind="stable")
        rows = rows[self._case_images[rows] < len(self._images)]
        return {name: x[rows] for name, x in (columns | _boxes(cases)).items()}

    def _described(self) -> dict[str, Any]:
        summary = self._figures.summary
        return {
            "task": summary.task,
            "isLabelled": summary.labelled,
            "measure": summary.words.measure,
            "target": summary.words.target,
            "bound": self.bound,
            "boxSteps": BOX_STEPS,
            "scoreSteps": SCORE_STEPS,
            "classNames": list(map(printable, summary.names)),
            "classArguments": class_arguments(summary.classes),
            "classesToContrast": self._figures.classes_to_contrast,
            "imageNames": list(map(printable, self._images["image"].to_pylist())),
            "splits": self._images["split"].to_pylist(),
            "channels": descriptions.of_channels(self._figures, self._featured.channels),
            "classes": descriptions.of_classes(self._figures),
        }

    def _pictures(self, room: int) -> dict[str, str]:
        """By key. Whole images go last, and of those the featured ones first."""
        kept = self._figures.record.pictures
        patches = {
            key: x
            for key, x in kept.items()
            if key.startswith(("patch-", "class-", "flip-")) and not is_black(x)
        }
        changes = {key: x for key, x in kept.items() if key.startswith(("change-", "masks-"))}
        drawings = {descriptions.drawing_key(name): x for name, x in self._drawings.items()}
        hashes = [*self._featured.image_hashes(), *self._images["hash"].to_pylist()]
        images = {key: kept[key] for key in map(keys.image_key, hashes) if key in kept}
        pictures = {}
        for key, content in (drawings | patches | changes | images).items():
            text = base64.b64encode(content).decode()
            if (room := room - len(key) - len(text)) < 0:
                break
            pictures[key] = text
        return pictures

    def _flip_pictures(self, hashes: list[str], pictures: Mapping[str, str]) -> dict[str, str]:
        """By "image/channel": a segmenter's mask before and after, or a classifier's lost patch."""
        rows = {
            digest[: keys.DIGITS]: row
            for row, digest in enumerate(hashes[: self._figures.summary.counts.swept])
        }
        sizes = {layer.tensor: layer.size for layer in self._figures.summary.layers}
        channels = {keys.channel_key(channel): channel for channel in self._numbers}
        found = {}
        for key in (x for x in pictures if x.startswith(("flip-", "change-"))):
            kind, digest, channel_key = keys.parts_of(key)
            channel = channels[channel_key]
            if digest in rows and (kind == "change" or has_patches(sizes[channel[0]])):
                found[f"{rows[digest]}/{self._numbers[channel]}"] = key
        return found


def _places(values: pa.ChunkedArray, among: pa.Array | pa.ChunkedArray) -> Array:
    return np.asarray(pc.index_in(values, among).to_numpy(), int)


def _boxes(table: pa.Table) -> dict[str, Array]:
    sides = (name for name in BOX_COLUMNS if name in table.column_names)
    return {
        name: (np.nan_to_num(table[name].to_numpy()).clip(0, 1) * BOX_STEPS).round()
        for name in sides
    }


def _packed_column(values: Array) -> dict[str, object]:
    size = 2 if values.max(initial=0) < 2**15 else 4
    return {"bytes": size, "data": _compressed(values.astype(f"<i{size}").tobytes())}


def _packed_json(value: object) -> str:
    return _compressed(json.dumps(value).encode())


def _compressed(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content)).decode()
