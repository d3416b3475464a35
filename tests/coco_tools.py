"""mAP, as pycocotools measures it."""

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def coco_map(found, labels, strict=False):
    """For each image, (score, class, corners) and (is a crowd, class, corners).

    It is at an IoU of 0.5 or, if strict, from 0.5 to 0.95.
    """

    def entries(images, key, kind):
        return [
            {
                key: kind(first),
                "image_id": row,
                "category_id": int(label),
                "bbox": [left, top, right - left, bottom - top],
                "area": 1,
            }
            for row, own in enumerate(images)
            for first, label, (left, top, right, bottom) in own
        ]

    boxes = [x | {"id": n} for n, x in enumerate(entries(labels, "iscrowd", int), 1)]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": row} for row in range(len(labels))],
        "categories": [{"id": label} for label in range(80)],
        "annotations": boxes,
    }
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(entries(found, "score", float)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0 if strict else 1]
