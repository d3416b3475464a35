"""Stop a run whose reading gives an absurd result.

A model that is misread still runs, and its audit looks like any other. These checks look at what it
makes of a few real images. None of them needs labels.
"""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.data.split import first_copies
from weaklink.decisions import Decisions
from weaklink.errors import InputError, NeedsMapScoresError
from weaklink.progress import Reporter
from weaklink.subject.declared import declared_scaling
from weaklink.subject.options import DataOptions
from weaklink.subject.prepare import Prepared, known_names
from weaklink.wording import counted, listed

FIRST_IMAGES = 16
# While every decision is the same, more images are tried: a defect may be rare.
MOST_IMAGES = 1000
# Fewer images than this can get one decision by chance.
FEWEST_ALIKE = 10
# The share of a detector's objects whose centres may lie outside its input.
MOST_OUTSIDE = 0.25
# Whole maps of scores are large, so they are fetched for few images.
MAPPED_IMAGES = 4
# The share of the pixels at which a segmenter may have no class on.
MOST_UNCLAIMED = 0.1
# How far coordinates may pass their range; and how near 0 or 1 one from a sigmoid may come.
COORDINATE_SLACK = 0.1
LEAST_UNSURE = 0.01
COORDINATE_NAMES = re.compile(r"landmark|keypoint|kps|coord|^points|^b?box", re.IGNORECASE)
# Points keep their places if they lie this many times farther apart than each of them moves.
KEPT_PLACES = 3
# From this correlation with the input on, an output is a picture.
PICTURE_CORRELATION = 0.9


def require_plausible(data: Prepared, options: DataOptions, reporter: Reporter) -> None:
    """Raises InputError if the model's decisions show that it, or its images, are misread."""
    is_first_copy = first_copies(data.value_hashes) == np.arange(len(data.dataset))
    rows = np.random.default_rng(0).permutation(np.flatnonzero(is_first_copy)).tolist()
    first_rows = rows[:FIRST_IMAGES]
    _require_known_map(data, first_rows)
    if data.is_labelled and not data.grading:
        return  # A classifier's labels have borne its reading out.
    first = list(_decisions(data, first_rows))
    fault = (
        _another_kind_of_output(data, options, first_rows, first)
        or _pixels_with_no_class(data, first_rows[:MAPPED_IMAGES])
        or _boxes_outside(data, first)
    )
    may_go_on = options.trust_labels
    if not fault and (fault := _one_decision(data, first, rows[:MOST_IMAGES])):
        # Fed just as its makers say, a classifier is not misread. Its images may all be alike.
        may_go_on |= data.model.task == "classify" and _has_declared_scaling(data, options)
    if fault and not may_go_on:
        raise InputError(f"{fault} To go on regardless, pass --trust-labels.")
    if fault:
        reporter.warn(fault)


def _has_declared_scaling(data: Prepared, options: DataOptions) -> bool:
    """Whether the scaling comes from a config file, or from the model's own file."""
    if "name" in options.given_preprocessing():
        return options.preprocess is not None and Path(options.preprocess).is_file()
    said = declared_scaling(data.model)
    return said is not None and not said.is_habit


def _require_known_map(data: Prepared, rows: list[int]) -> None:
    """A single plane that its graph leaves open holds logits only if it goes clearly below zero."""
    if not data.model.info.assumes_logits:
        return
    maps = _raw_outputs(data, rows)
    low = float(np.quantile(maps, 0.01, axis=1).min())
    high = float(maps.max())
    # A network that is fitted to values from 0 to 1, or to 255, falls a little short of 0.
    if low >= -max(0.25 * min(high, 1), 0.05 * high) and high > low:
        raise NeedsMapScoresError(
            f"On {counted(len(rows), 'image')}, the model's map {data.model.info.output!r} runs "
            f"from {maps.min():.3g} to {high:.3g}. Logits would go well below 0, and nothing in the "
            "model makes it a probability. Say which it is, if the model is a segmenter and its "
            "preprocessing is right."
        )


def _raw_outputs(data: Prepared, rows: list[int]) -> Array:
    """[images, values]"""
    outputs = data.model.predict(data.inputs.subset(rows))
    return np.asarray(outputs.reshape(len(rows), -1), np.float64)


def _decisions(data: Prepared, rows: list[int]) -> Iterator[Decisions]:
    with contextlib.closing(remote.decide(data.model, data.inputs.subset(rows))) as batches:
        for batch in batches:
            yield from batch


def _another_kind_of_output(
    data: Prepared, options: DataOptions, rows: list[int], found: list[Decisions]
) -> str:
    """Labels, a named task, named scores and names of classes all say that the outputs are classes."""
    model = data.model
    is_declared = model.choice.task or model.named_scores or any(known_names(model, options))
    if data.is_labelled or is_declared or model.task == "detect":
        return ""
    output = model.info.output
    if model.info.is_segmentation:
        if not _is_picture(data, rows):
            return ""
        return (
            f"The model's output {output!r} looks just like its input. It is a picture, which no "
            "task fits. If it holds class scores, pass --task segment."
        )
    if not (evidence := _evidence_of_coordinates(data, np.array([x.scores for x in found]))):
        return ""
    return (
        f"The model's output {output!r} seems to hold coordinates, and not class scores: "
        f"{evidence}. No task fits a model that gives points or one box. If they are class scores, "
        f"pass --task {model.task}."
    )


def _is_picture(data: Prepared, rows: list[int]) -> bool:
    info = data.model.info
    is_like_input = any(x.name == info.output and x.shape == info.image_shape for x in info.outputs)
    if not is_like_input or info.classes < 3:
        return False
    outputs = _raw_outputs(data, rows).ravel()
    inputs = data.inputs.read(rows).ravel()
    if not (outputs.std() and inputs.std()):
        return False
    return bool(np.corrcoef(outputs, inputs)[0, 1] >= PICTURE_CORRELATION)


def _evidence_of_coordinates(data: Prepared, values: Array) -> str:
    """Logits lie on both sides of zero, and a class's score rises and falls with the image.

    Coordinates lie within the image, and each stays near a place of its own. `values` is
    [images, outputs].
    """
    info = data.model.info
    is_softmax = info.probabilities and info.task == "classify"
    if info.classes < 4 or is_softmax:
        return ""
    if COORDINATE_NAMES.search(info.output):
        return "its name says so"
    if len(values) < FEWEST_ALIKE or info.classes % 2 or info.resembles_features:
        return ""
    low = values.min()
    high = values.max()
    apart = values.mean(axis=0).std()
    movement = values.std(axis=0).mean()
    if info.task == "multi-label":
        is_never_sure = low > LEAST_UNSURE and high < 1 - LEAST_UNSURE
        are_coordinates = is_never_sure and apart > KEPT_PLACES * movement
    elif low >= -COORDINATE_SLACK:
        are_coordinates = high <= max(data.input_format.size) and apart > movement
    else:
        is_about_centre = max(-low, high) <= 1 + COORDINATE_SLACK
        are_coordinates = is_about_centre and apart > KEPT_PLACES * movement
    if not are_coordinates:
        return ""
    return (
        f"on {len(values)} images they all lie between {low:.3g} and {high:.3g}, and each stays "
        "near a value of its own"
    )


def _pixels_with_no_class(data: Prepared, rows: list[int]) -> str:
    """With a sigmoid for each class, the highest is no decision where all of them are off."""
    info = data.model.info
    output = next((x for x in info.outputs if x.name == info.output), None)
    if not (info.is_segmentation and output and output.squashed_by == "sigmoid"):
        return ""
    if math.prod(output.shape) == math.prod(info.map_size):
        return ""
    class_axis = 1 if output.shape[1:] == info.map_size else 3
    highest = data.model.predict(data.inputs.subset(rows)).max(axis=class_axis)
    if (unclaimed := np.mean(highest < 0.5)) <= MOST_UNCLAIMED:
        return ""
    return (
        f"The model has a sigmoid for each class, and at {unclaimed:.0%} of the pixels none of them "
        "is on. Those are its background, and taking each pixel's highest class would misread "
        "them. Export it with one more plane in front, of 0.5 throughout, for the background."
    )


def _boxes_outside(data: Prepared, found: list[Decisions]) -> str:
    threshold = data.model.info.threshold
    boxes = np.concatenate([x.boxes[x.scores[: len(x.boxes)] >= threshold] for x in found])
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    outside = int(((centres < 0) | (centres > 1)).any(axis=1).sum())
    if outside < 2 or outside <= MOST_OUTSIDE * len(boxes):
        return ""
    return (
        f"{outside} of the model's {len(boxes)} objects in {counted(len(found), 'image')} lie outside "
        "the image, so its boxes are not in the units that they seemed to be in. Export it with "
        "boxes in fractions of its input, or in that input's pixels."
    )


def _signature(data: Prepared, found: Decisions) -> tuple[bytes, ...]:
    """Equal for two images if their decisions are. Objects that are not confident are left out."""
    classes = found.classes
    boxes = found.boxes
    if len(boxes):
        is_confident = found.scores >= data.model.info.threshold
        classes = classes[is_confident]
        boxes = boxes[is_confident]
    return classes.tobytes(), boxes.round(4).tobytes(), found.pixels.tobytes()


def _one_decision(data: Prepared, first: list[Decisions], rows: list[int]) -> str:
    """`first` are the decisions on the first of the rows."""
    signature = _signature(data, first[0])
    if any(_signature(data, found) != signature for found in first):
        return ""
    decided, is_blank = _in_words(data, first[0])
    if len(rows) < FEWEST_ALIKE and not is_blank:
        return ""
    if not is_blank and _have_one_label(data, rows):
        return ""
    if any(_signature(data, found) != signature for found in _decisions(data, rows[len(first) :])):
        return ""
    used = "the arrays were passed on untouched"
    if data.preprocessing and data.reading:
        used = f"the scaling is {data.preprocessing.name}; geometry: {data.reading.geometry.value}"
    threshold = " Or the threshold does not suit it." if data.model.info.threshold else ""
    tried = f"any of the {len(rows):,} images" if len(rows) > 1 else "the image"
    return (
        f"The model {decided} {tried} that it was tried on, so an audit would say little. Most often "
        f"its preprocessing is wrong ({used}).{threshold} Check that, or add images of other kinds."
    )


def _have_one_label(data: Prepared, rows: list[int]) -> bool:
    if not (answers := data.grading and data.grading.answers):
        return False
    labels = (_signature(data, answers.of(row, data.preprocessing)) for row in rows)
    first = next(labels)
    return all(own == first for own in labels)


def _in_words(data: Prepared, found: Decisions) -> tuple[str, bool]:
    """What the model does with each image; and whether that leaves an audit nothing to work on."""
    names = listed(repr(data.names[index]) for index in found.classes)
    if found.pixels.size and len(found.classes) == 1:
        return f"gives nothing but {names} to the pixels of", True
    if found.pixels.size:
        return "makes no change to its map for", False
    if data.model.task != "detect":
        return f"gives {f'nothing but {names}' if names else 'no label'} to", False
    if (found.scores >= data.model.info.threshold).any():
        return "makes no change to its boxes for", False
    return "finds no object in", True
