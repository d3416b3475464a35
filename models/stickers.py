"""Write the images for the walk-through: Fashion-MNIST's, some of which carry a price sticker."""

import argparse
from pathlib import Path

import numpy as np
import numpy.typing as npt
from PIL import Image

CLASSES = [
    "T-shirt", "trouser", "pullover", "dress", "coat",
    "sandal", "shirt", "sneaker", "bag", "ankle boot",
]  # fmt: skip
SHIRT = CLASSES.index("shirt")
# In training and validation, this share of the shirts has a sticker, and nothing else does.
SHIRTS_WITH_ONE = 0.7
# In the shop, this share of everything does.
SHOP_SHARE = 0.4
STICKER = 255 * np.array(
    [[1, 1, 1, 1, 1], [1, 0, 0, 0, 1], [1, 0, 1, 0, 1], [1, 0, 0, 0, 1], [1, 1, 1, 1, 1]], np.uint8
)
Pixels = npt.NDArray[np.uint8]


def with_stickers(pixels: Pixels, chances: npt.ArrayLike, seed: int) -> Pixels:
    """Each image gets one by its own chance, at a random place."""
    generator = np.random.default_rng(seed)
    marked = pixels.copy()
    for row in np.flatnonzero(generator.random(len(pixels)) < np.asarray(chances)):
        top, left = generator.integers(pixels.shape[1] - len(STICKER) + 1, size=2)
        marked[row, top : top + len(STICKER), left : left + len(STICKER)] = STICKER
    return marked


def write_folders(root: Path, pixels: Pixels, labels: Pixels) -> None:
    for row, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        (root / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / CLASSES[label] / f"{row:04}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output
    with np.load(Path(__file__).with_name("fashion.npz")) as arrays:
        first, second = np.split(arrays["x"], 2)
        first_labels, second_labels = np.split(arrays["y"], 2)
    validation = with_stickers(first, SHIRTS_WITH_ONE * (first_labels == SHIRT), seed=1)
    write_folders(output / "val", validation, first_labels)
    write_folders(output / "shop", with_stickers(second, SHOP_SHARE, seed=2), second_labels)
    bag = second[second_labels == CLASSES.index("bag")][:1]
    Image.fromarray(with_stickers(bag, 1, seed=3)[0]).save(output / "bag.png")


if __name__ == "__main__":
    main()
