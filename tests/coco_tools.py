"""mAP and recall, as pycocotools measures them."""

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def _entries(images, key, kind):
    return [
        {
            key: kind(first),
            "image_id": row,
            "category_id": int(label),
            "bbox": [left, top, right - left, bottom - top],
            "area": (right - left) * (bottom - top),
        }
        for row, own in enumerate(images)
        for first, label, (left, top, right, bottom) in own
    ]


def _evaluated(found, labels, areas=None):
    boxes = [x | {"id": n} for n, x in enumerate(_entries(labels, "iscrowd", int), 1)]
    if areas is not None:
        boxes = [box | {"area": area} for box, area in zip(boxes, areas, strict=True)]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": row} for row in range(len(labels))],
        "categories": [{"id": label} for label in range(80)],
        "annotations": boxes,
    }
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(_entries(found, "score", float)), "bbox")
    evaluation.evaluate()
    return evaluation


def coco_map(found, labels, strict=False):
    """For each image, (score, class, corners) and (is a crowd, class, corners).

    It is at an IoU of 0.5 or, if strict, from 0.5 to 0.95.
    """
    evaluation = _evaluated(found, labels)
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0 if strict else 1]


def coco_recall_by_size(found, labels, areas=None):
    """Counts the targets of each size, and those found at an IoU of 0.5, as in audit.json's `by_size`.

    The arguments are `coco_map`'s, in pixels. `areas` may state the area of each label in turn.
    """
    evaluation = _evaluated(found, labels, areas)
    params = evaluation.params
    by_size = []
    for size, bounds in list(zip(params.areaRngLbl, params.areaRng, strict=True))[1:]:
        is_found = [
            match > 0
            for image in evaluation.evalImgs
            if image and image["aRng"] == bounds
            for match, is_ignored in zip(image["gtMatches"][0], image["gtIgnore"], strict=True)
            if not is_ignored
        ]
        by_size.append({"size": size, "targets": len(is_found), "found": sum(is_found)})
    return by_size
