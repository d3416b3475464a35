"""Find each image's mask, by its name."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from weaklink.data.masks.conventions import CITYSCAPES_ID_COUNT
from weaklink.data.sources.dataset import Dataset
from weaklink.data.sources.folders import MASK_WORD, files_below, image_id
from weaklink.errors import InputError

SEPARATOR = r"[_\-. ]"
# These words say only that a file is the image, or only that it is the mask.
IMAGE_WORD = r"(images?|imgs?|leftimg8bit|rgb|sat|raw|input|orig(inal)?|training|test|0000)"
ANY_MASK_WORD = rf"({MASK_WORD}|gtfine|gtcoarse|anno?|lab|lbl|matte|alpha|target|png|jpe?g|tiff?)"
IMAGE_AFFIX = re.compile(rf"^{IMAGE_WORD}{SEPARATOR}?(?=\d)|{SEPARATOR}{IMAGE_WORD}$")
MASK_PREFIX = re.compile(rf"^{ANY_MASK_WORD}({SEPARATOR}|(?=\d))")
# This matches a last word that is not just a number.
LAST_WORD = re.compile(rf"{SEPARATOR}\d*[a-z][a-z\d]*$|(?<=\d){ANY_MASK_WORD}$")
# Where an image has several masks, the first of these forms is taken. Each is a pattern for the
# words that the mask's name adds to the image's.
TRAIN_IDS = r".*train ?ids?"
LABEL_IDS = r".*label ?ids?"
PLAIN = rf"({ANY_MASK_WORD} ?)*"
COLOURS = rf"({ANY_MASK_WORD} ?)*(colou?r(ed)?|rgb)"


@dataclass(frozen=True)
class _Match:
    file: Path
    # This is the path of the file's folder, from the folder of all the masks.
    folder: PurePath
    # The file's name adds these words to the image's, such as "gtfine labelids".
    words: str


def find_masks(folders: Sequence[Path], dataset: Dataset, classes: int) -> list[list[Path]]:
    """List for each image the files in its folder that could be its mask. There should be one."""
    by_row: list[list[Path]] = [[] for _ in folders]
    rows_by_folder = defaultdict(list)
    for row, folder in enumerate(folders):
        rows_by_folder[folder].append(row)
    for folder, rows in rows_by_folder.items():
        if not folder.is_dir():
            raise InputError(
                f"--masks {folder} is not a folder. Give one with a mask for each image."
            )
        images = [PurePath(dataset.ids[row].casefold()) for row in rows]
        matches = _matches(folder, images, _image_files(dataset, rows))
        for row, files in zip(rows, _in_best_form(matches, classes), strict=True):
            by_row[row] = files
    return by_row


def _image_files(dataset: Dataset, rows: list[int]) -> set[Path]:
    """Gather the images' own files, since masks may lie among them and no image is its own mask."""
    if not isinstance(dataset.item(rows[0]), Path):
        return set()
    return {item.absolute() for item in map(dataset.item, rows) if isinstance(item, Path)}


def _matches(folder: Path, images: list[PurePath], image_files: set[Path]) -> list[list[_Match]]:
    """Give each file to the images whose name is the longest part of its own."""
    whole = {image.stem: image.stem for image in images}
    bare_names = {stem: IMAGE_AFFIX.sub("", stem) for stem in whole}
    uses = Counter(bare_names.values())
    stems = {bare: stem for stem, bare in bare_names.items() if uses[bare] == 1} | whole

    by_stem = defaultdict(list)
    for file in files_below(folder):
        path = PurePath(image_id(file, folder).casefold())
        name, words = next((x for x in _shortenings(path.stem) if x[0] in stems), ("", ""))
        if name and file.absolute() not in image_files:
            by_stem[stems[name]].append(_Match(file, path.parent, words))

    repeats = Counter(image.stem for image in images)
    by_image = []
    for image in images:
        named = by_stem[image.stem]
        in_place = [match for match in named if match.folder == image.parent]
        # A mask may lie outside its image's subfolder, if no other image has the same name.
        elsewhere = [match for match in named if not match.folder.parts] or named
        by_image.append(in_place or (elsewhere if repeats[image.stem] == 1 else []))
    return by_image


def _shortenings(stem: str) -> Iterator[tuple[str, str]]:
    """Yield the name with more and more of its words left out, each time with those words."""
    for name in dict.fromkeys([stem, MASK_PREFIX.sub("", stem)]):
        start = len(stem) - len(name)
        while True:
            left_out = f"{stem[:start]} {stem[start + len(name) :]}"
            yield name, " ".join(re.sub(SEPARATOR, " ", left_out).split())
            if not (last := LAST_WORD.search(name)):
                break
            name = name[: last.start()]


def _in_best_form(matches: list[list[_Match]], classes: int) -> list[list[Path]]:
    """Keep the files of one form for all images, since each form numbers the classes its own way."""
    ids = [LABEL_IDS, TRAIN_IDS] if classes >= CITYSCAPES_ID_COUNT else [TRAIN_IDS, LABEL_IDS]
    all_words = [{match.words for match in of_image} for of_image in matches]
    occurring = set().union(*all_words)
    for form in (*ids, PLAIN, COLOURS):
        if wanted := {words for words in occurring if re.fullmatch(form, words)}:
            break
    else:
        # Any other words are a suffix only if most of the masks have them.
        uses = Counter(words for of_image in all_words for words in of_image)
        wanted = {words for words, count in uses.items() if 2 * count > len(matches)}
    return [[match.file for match in of_image if match.words in wanted] for of_image in matches]
