"""Check that a YOLO data set gives the images, boxes and masks that Ultralytics takes from it."""

import contextlib
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from weaklink.data.sources.opening import open_data
from weaklink.errors import InputError
from weaklink.progress import Reporter

NAMES = "names: [a, b, c]\n"
TRAIN = "train: images/train\n"
USUAL = f"{TRAIN}val: images/val\n{NAMES}"
IMAGES_PER_SPLIT = 20
Rows = Callable[[np.random.Generator], list[float]]


def box(rng: np.random.Generator) -> list[float]:
    return [*rng.uniform(0.2, 0.8, 2), *rng.uniform(0.01, 0.4, 2)]


def outline(rng: np.random.Generator) -> list[float]:
    """Small ones near the middle look most like a box with keypoints."""
    reach = rng.choice([0.02, 0.1, 0.2])
    offsets = rng.uniform(-reach, reach, (rng.integers(3, 12), 2))
    return list((rng.uniform(0.2, 0.8, 2) + offsets).ravel())


def rotated_box(rng: np.random.Generator) -> list[float]:
    angle = rng.uniform(0, np.pi)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * rng.uniform(0.02, 0.2, 2)
    return list((rng.uniform(0.2, 0.8, 2) + corners @ turn).ravel())


def with_keypoints(count: int, values: int) -> Rows:
    def row(rng: np.random.Generator) -> list[float]:
        points = np.column_stack([rng.random((count, 2)), rng.integers(3, size=count)])
        return [*box(rng), *points[:, :values].ravel()]

    return row


# A data.yaml in the folder `set`, its rows, and its validation images' folder. ROOT is the whole
# path of the working folder.
LAYOUTS: dict[str, tuple[str, Rows, str]] = {
    "boxes": (USUAL, box, "set/images/val"),
    "outlines": (USUAL, outline, "set/images/val"),
    "rotated boxes": (USUAL, rotated_box, "set/images/val"),
    "17 keypoints": (f"{USUAL}kpt_shape: [17, 3]", with_keypoints(17, 3), "set/images/val"),
    "4 keypoints": (f"{USUAL}kpt_shape: [4, 3]", with_keypoints(4, 3), "set/images/val"),
    "keypoints of x and y": (f"{USUAL}kpt_shape: [3, 2]", with_keypoints(3, 2), "set/images/val"),
    "undeclared keypoints": (USUAL, with_keypoints(17, 3), "set/images/val"),
    "pixels": (USUAL, lambda rng: [64 * x for x in box(rng)], "set/images/val"),
    "a whole path": (f"path: ROOT/other\n{USUAL}", box, "other/images/val"),
    "a relative path": (f"path: other\n{USUAL}", box, "other/images/val"),
    "a path with no val": (f"path: ROOT/other\n{USUAL}", box, "other/images/test"),
    "validation": (f"{TRAIN}validation: images/val\n{NAMES}", box, "set/images/val"),
    "a mistyped folder": (f"{TRAIN}val: images/valid\n{NAMES}", box, "set/images/val"),
    "a mistyped key": (f"{TRAIN}vall: images/val\n{NAMES}", box, "set/images/val"),
    "only a test split": (f"{TRAIN}test: images/val\n{NAMES}", box, "set/images/val"),
    "Roboflow": (f"{TRAIN}val: ../valid/images\n{NAMES}", outline, "set/valid/images"),
    "two folders": (f"{TRAIN}val: [images/val, images/b]\n{NAMES}", box, "set/images/b"),
    "one of two missing": (f"{TRAIN}val: [images/val, images/b]\n{NAMES}", box, "set/images/val"),
    "subfolders": (USUAL, box, "set/images/val/night"),
    "images twice in a path": (USUAL, box, "set/images/val/images"),
    "labels beside images": (f"{TRAIN}val: pictures\n{NAMES}", box, "set/pictures"),
    "a list from ./": (f"{TRAIN}val: dotted.txt\n{NAMES}", box, "set/images/b"),
    "a list of relative paths": (f"{TRAIN}val: relative.txt\n{NAMES}", box, "set/images/b"),
    "a list of whole paths": (f"{TRAIN}val: whole.txt\n{NAMES}", box, "other/images/b"),
    "only nc": (f"{TRAIN}val: images/val\nnc: 3", box, "set/images/val"),
    "too low an nc": (f"{TRAIN}val: images/val\nnc: 2", box, "set/images/val"),
    "nc against names": (f"{USUAL}nc: 4", box, "set/images/val"),
    "numbered names": (f"{TRAIN}val: images/val\nnames: {{2: c, 0: a, 1: b}}", box, "set/images/val"),
    "names from 1": (f"{TRAIN}val: images/val\nnames: {{1: a, 2: b, 3: c}}", box, "set/images/val"),
}  # fmt: skip
MASK_LAYOUTS = {
    "masks_dir": ("masks_dir: truth", "truth"),
    "a folder called masks": ("", "masks"),
    "label_mapping": ("label_mapping: {-1: ignore_label, 0: ignore_label, 7: 0, 8: 2, 9: null}", "masks"),
}  # fmt: skip


def write_split(folder: Path, rows: Rows, seed: int) -> list[Path]:
    """Some images have no label file, an empty one, or a repeated row."""
    from ultralytics.data.utils import img2label_paths

    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    images = [folder / f"{seed}.{number}.png" for number in range(IMAGES_PER_SPLIT)]
    for number, (image, label) in enumerate(zip(images, img2label_paths(images), strict=True)):
        Image.new("RGB", (16, 12)).save(image)
        lines = [
            " ".join([str(rng.integers(3)), *(f"{value:.6f}" for value in rows(rng))])
            for _ in range(number % 5)
        ]
        Path(label).parent.mkdir(parents=True, exist_ok=True)
        if number:
            Path(label).write_text("\n".join(lines + lines[: number % 2]))
    np.save(folder / "cached.npy", np.zeros(1))
    return images


def write_set(description: str, rows: Rows, folder: str) -> Path:
    root = Path.cwd()
    write_split(root / "set/images/train", rows, 0)
    write_split(root / "set/images/val", rows, 1)
    images = write_split(root / folder, rows, 2)[::2]
    lists = {
        "dotted": [f"./{os.path.relpath(image, 'set')}" for image in images],
        "relative": [os.path.relpath(image) for image in images],
        "whole": map(str, images),
    }
    for name, lines in lists.items():
        Path(f"set/{name}.txt").write_text("\n".join(lines))
    path = root / "set/data.yaml"
    path.write_text(description.replace("ROOT", str(root)))
    return path


def sorted_rows(classes: object, corners: np.ndarray) -> np.ndarray:
    rows = np.column_stack([np.ravel(classes), corners.clip(0, 1)])
    return rows[np.lexsort(rows.round(4).T)]


def their_boxes(path: Path) -> dict[Path, np.ndarray] | None:
    """None if Ultralytics refuses the set, or leaves out an image as corrupt."""
    from ultralytics.data.dataset import YOLODataset
    from ultralytics.data.utils import check_det_dataset
    from ultralytics.utils.ops import xywh2xyxy

    try:
        data = check_det_dataset(path, autodownload=False)
        task = "pose" if "kpt_shape" in data else "detect"
        dataset = YOLODataset(data["val"], data=data, task=task, augment=False)
    except (SyntaxError, KeyError, FileNotFoundError, RuntimeError):
        return None
    if len(dataset.labels) < len(dataset.get_img_files(data["val"])):
        return None
    return {
        Path(label["im_file"]).resolve(): sorted_rows(label["cls"], xywh2xyxy(label["bboxes"]))
        for label in dataset.labels
    }


def our_boxes(path: Path) -> dict[Path, np.ndarray] | None:
    try:
        dataset = open_data(path, Reporter())
    except InputError:
        return None
    if dataset.annotations.fault:
        return None
    return {
        dataset.item(row).resolve(): sorted_rows(item.numbers, item.boxes)
        for row, item in enumerate(dataset.annotations.items)
    }


def compare_boxes(description: str, rows: Rows, folder: str) -> str:
    path = write_set(description, rows, folder)
    ours = our_boxes(path)
    theirs = their_boxes(path)
    if ours is None or theirs is None:
        return "refused by both" if ours is theirs else "DIFFERENT"
    is_same = ours.keys() == theirs.keys() and all(
        ours[image].shape == boxes.shape and np.allclose(ours[image], boxes, atol=1e-5)
        for image, boxes in theirs.items()
    )
    return "the same" if is_same else "DIFFERENT"


def compare_masks(lines: str, folder: str) -> str:
    from ultralytics.data.dataset import SemanticDataset
    from ultralytics.data.utils import check_det_dataset

    path = write_set(USUAL + lines, box, "set/images/val/night")
    for image in Path("set/images").rglob("*.png"):
        mask = Path("set", folder, *image.parts[2:])
        mask.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (16, 12), 1).save(mask)
    ours = open_data(path, Reporter()).declared_masks
    data = check_det_dataset(path, autodownload=False)
    theirs = SemanticDataset(data["val"], data=data, task="semantic", augment=False)
    has_same_folders = list(ours.folders) == [Path(file).parent for file in theirs.mask_files]
    has_same_classes = [ours.mapping.get(x, x) for x in range(256)] == theirs.label_lut.tolist()
    return "the same" if has_same_folders and has_same_classes else "DIFFERENT"


def outcomes(scratch: Path) -> Iterator[tuple[str, str]]:
    for layouts, compare in ((LAYOUTS, compare_boxes), (MASK_LAYOUTS, compare_masks)):
        for name, layout in layouts.items():
            with contextlib.chdir(tempfile.mkdtemp(dir=scratch)):
                yield name, compare(*layout)


def main() -> None:
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        # Ultralytics must neither go online nor touch the user's settings.
        os.environ |= {"YOLO_CONFIG_DIR": scratch, "YOLO_OFFLINE": "true", "YOLO_VERBOSE": "false"}
        import ultralytics.data.utils

        ultralytics.data.utils.check_font = lambda font: None
        for name, outcome in outcomes(Path(scratch).resolve()):
            counts[outcome] += 1
            print(f"{name}: {outcome}", flush=True)
    print(f"ultralytics {ultralytics.__version__}: {dict(counts)}")
    sys.exit("DIFFERENT" in counts)


if __name__ == "__main__":
    main()
