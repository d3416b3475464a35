"""Find each of the data's images in a second folder, by its name."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path, PurePath

from weaklink.data.sources.folders import files_below, image_id
from weaklink.errors import InputError
from weaklink.wording import listed


def matching_files(ids: Sequence[str], folder: Path) -> list[Path]:
    """Gives each image the file that has its name, whatever the extension.

    Where a name repeats, the subfolders decide. Raises InputError if an image has no file, or several.
    """
    files = list(files_below(folder))
    by_stem = defaultdict(list)
    for file in files:
        path = _comparable(image_id(file, folder))
        by_stem[path.stem].append((path, file))
    images = list(map(_comparable, ids))
    stems = Counter(image.stem for image in images)
    twins = Counter(image.with_suffix("") for image in images)

    matches = []
    for image in images:
        named = by_stem[image.stem]
        if twins[image.with_suffix("")] > 1:
            # Only the extension tells these images apart.
            named = [(path, file) for path, file in named if path.suffix == image.suffix]
        depths = [_shared_folders(image, path) for path, _ in named]
        least = 1 if stems[image.stem] > 1 and image.parent.parts else 0
        best = max([least, *depths])
        matches.append(
            [file for (_, file), depth in zip(named, depths, strict=True) if depth == best]
        )
    _require_one_each(ids, matches, folder)
    return [found[0] for found in matches]


def _comparable(name: str) -> PurePath:
    return PurePath(unicodedata.normalize("NFC", name).casefold())


def _shared_folders(first: PurePath, second: PurePath) -> float:
    """Counts the folders that two paths share, going up from the file. The same place wins a tie."""
    pairs = zip(reversed(first.parent.parts), reversed(second.parent.parts), strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    return shared + 0.5 * (first.parent == second.parent)


def _require_one_each(ids: Sequence[str], matches: list[list[Path]], folder: Path) -> None:
    by_name = dict(zip(ids, matches, strict=True))
    if missing := [name for name, found in by_name.items() if not found]:
        raise InputError(
            f"{folder} lacks {len(missing):,} of the {len(ids):,} images: {listed(missing)}. Each "
            "needs a file of the same name, with any extension. Where names repeat, it needs the "
            "same subfolder too."
        )
    if several := {name: found for name, found in by_name.items() if len(found) > 1}:
        name, found = next(iter(several.items()))
        raise InputError(
            f"{folder} has several files for {len(several):,} of the images. {name} could be "
            f"{listed((image_id(file, folder) for file in found), 3, ' or ')}. Keep one for each."
        )
    owners = defaultdict(set)
    for name, (file,) in by_name.items():
        owners[file].add(name)
    for file, names in owners.items():
        if len(names) > 1:
            raise InputError(
                f"{file} could be {listed(sorted(names), 3, ' or ')}. Give {folder} the same "
                "subfolders as the data."
            )
