"""A stress test as a plain loop: ONNX Runtime, SciPy and each task's textbook figures."""

import numpy as np
import onnxruntime
from scipy import ndimage

from coco_tools import coco_map
from decision_oracle import iou, objects_among, yolov8


def changed(pixels, name, strength=None):
    """Applies a condition to uint8 pixels, [height, width, channels]."""
    values = pixels.astype(np.float32)
    if name == "blur":
        values = ndimage.gaussian_filter(values, (strength, strength, 0))
    elif name == "dark":
        values = values * np.float32(strength)
    elif name == "bgr":
        values = values[..., ::-1]
    else:
        assert name == "clean"
    return values.round()


def outputs_under(model, images, name, strength=None):
    session = onnxruntime.InferenceSession(model)
    inputs = (changed(x, name, strength).transpose(2, 0, 1)[None] / np.float32(255) for x in images)
    return [session.run(None, {session.get_inputs()[0].name: x}) for x in inputs]


def _recalls(labels, is_found):
    labels = np.array(labels)
    return {int(x): np.mean(np.array(is_found)[labels == x]) for x in np.unique(labels)}


def classify(outputs, labels):
    """Each of these four gives the accuracy, each class's recall, and the task's usual figure."""
    is_right = np.array([output[0].argmax() for output in outputs]) == labels
    return is_right.mean(), _recalls(labels, is_right), None


def multi_label(outputs, tags):
    on = np.array([output[0][0] > 0.5 for output in outputs])
    wanted = np.array([np.isin(np.arange(on.shape[1]), own) for own in tags])
    hits = on & wanted
    f1 = 2 * hits.sum(axis=0) / (on.sum(axis=0) + wanted.sum(axis=0))
    accuracy = np.mean(hits.sum(axis=1) / (on | wanted).sum(axis=1))
    return accuracy, _recalls(np.nonzero(wanted)[1], on[wanted]), f1.mean()


def detect(outputs, boxes):
    """`boxes` has each image's (class, corners), in the input's pixels."""
    found = [objects_among(yolov8(output, 3, least=0.001)) for output in outputs]
    labels = []
    is_found = []
    for objects, own in zip(found, boxes, strict=True):
        for label, box in own:
            labels.append(label)
            is_found.append(
                any(s >= 0.5 and x == label and iou(b, box) >= 0.5 for s, x, b in objects)
            )
    mean_ap = coco_map(found, [[(False, *each) for each in own] for own in boxes])
    return np.mean(is_found), _recalls(labels, is_found), mean_ap


def segment(outputs, masks):
    maps = np.array([output[0][0].argmax(axis=0) for output in outputs])
    labels = []
    is_found = []
    for pixels, mask in zip(maps, masks, strict=True):
        for label in np.unique(mask):
            labels.append(label)
            is_found.append(np.bincount(pixels[mask == label]).argmax() == label)
    classes = np.union1d(maps, masks)
    ious = [
        np.sum((maps == x) & (masks == x)) / np.sum((maps == x) | (masks == x)) for x in classes
    ]
    return np.mean(is_found), _recalls(labels, is_found), np.mean(ious)
