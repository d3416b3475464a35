"""Find each of the data's images in a second folder, by its name."""

import itertools
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath

from weaklink.data.sources.folders import files_below, image_id
from weaklink.errors import InputError
from weaklink.wording import listed


def matching_files(ids: Sequence[str], folder: Path) -> list[Path]:
    """Gives each image the file that has its name, whatever the extension.

    Where a name repeats, the subfolders decide. Raises InputError if an image has no file, or several.
    """
    by_ending = defaultdict(list)
    for file in files_below(folder):
        path = _comparable(image_id(file, folder))
        for folders, suffix in itertools.product(_endings(path), {path.suffix, None}):
            by_ending[folders, path.stem, suffix].append(file)
    images = list(map(_comparable, ids))
    stems = Counter(image.stem for image in images)
    twins = Counter(image.with_suffix("") for image in images)

    matches = []
    for image in images:
        # Only the extension tells twins apart.
        suffix = image.suffix if twins[image.with_suffix("")] > 1 else None
        needs_folder = stems[image.stem] > 1 and image.parent.parts
        endings = [folders for folders in _endings(image) if folders or not needs_folder]
        found = (by_ending.get((folders, image.stem, suffix)) for folders in endings)
        matches.append(next(filter(None, found), []))
    _require_one_each(ids, matches, folder)
    return [found[0] for found in matches]


def _comparable(name: str) -> PurePath:
    return PurePath(unicodedata.normalize("NFC", name).casefold())


def _endings(path: PurePath) -> list[tuple[str, ...]]:
    """Lists the last folders on the way to a file, ever fewer. The first starts at the top, with "."."""
    folders = (".", *path.parent.parts)
    return [folders[start:] for start in range(len(folders) + 1)]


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
