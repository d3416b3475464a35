"""How to speak of each task."""

from dataclasses import dataclass, replace

from weaklink.decisions import TaskName


@dataclass(frozen=True)
class Words:
    model: str
    # What the labels say is there.
    target: str
    # The share that is right, and a sentence that defines it.
    measure: str
    meaning: str
    # A sentence that defines a flip.
    flip: str
    # The option that gives labels.
    labels: str = "--labels"
    # Short names for the figure that its users measure, and for one class's. A classifier has none.
    metric: str = ""
    class_metric: str = ""


WORDS: dict[TaskName, Words] = {
    "classify": Words(
        "classifier",
        "image",
        "accuracy",
        "",
        "A prediction flips when another class comes out on top.",
    ),
    "multi-label": Words(
        "multi-label model",
        "label",
        "accuracy",
        "An image's accuracy is the labels that are rightly on, out of those that are on or should be.",
        "A label flips when it goes off, to nothing, or comes on.",
        metric="mean F1",
        class_metric="F1",
    ),
    "detect": Words(
        "detector",
        "object",
        "recall",
        "Recall is the share of the labelled objects that the model finds confidently, in the right class.",
        "A confident object flips when it vanishes, to nothing, or takes another class. A confident "
        "object that appears is a flip from nothing.",
        metric="mAP",
        class_metric="AP",
    ),
    "segment": Words(
        "segmenter",
        "region",
        "region accuracy",
        "A region is all the pixels of one class in one mask. Region accuracy is the share of them "
        "that mostly get their class, and do not flip.",
        "A region flips when half of its pixels move to another class, or when it loses enough to "
        "make that class half as large again. A region of under 16 pixels, or one that appears, "
        "counts as at least 1% of the image.",
        labels="--masks",
        metric="mean IoU",
        class_metric="IoU",
    ),
}


def words_for(task: TaskName, is_labelled: bool) -> Words:
    words = WORDS[task]
    if is_labelled:
        return words
    kept = "predictions" if task == "classify" else f"{words.target}s"
    meaning = (
        f"The images have no labels, so there is no accuracy. Agreement is the share of the untouched "
        f"model's own {kept} that stay as they were."
    )
    if task == "multi-label":
        meaning += " A label that comes on counts against it too."
    return replace(words, measure="agreement", meaning=meaning)
