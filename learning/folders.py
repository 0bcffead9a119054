"""Image folders: which files are the records, of which class, and in which part."""

import logging
import os
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from learning.documents import MAX_DEPTH
from learning.errors import InputError, nearest
from learning.parts import ROLES, Part, Parts

SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".ppm",
    ".pgm",
    ".pbm",
    ".bmp",
    ".webp",
    ".tif",
    ".tiff",
    ".gif",
)
OTHER_IMAGES = (".heic", ".heif", ".avif", ".jp2", ".jxl", ".dcm", ".dng", ".svg")
"""Listed though they cannot be read, so that they are refused by name and not passed over."""
LITTER = (".", "__MACOSX", "__pycache__", "@eaDir")
MAX_IMAGES = 1_000_000
LAYOUT = "Images go in a folder for each class, as in DIR/CLASS/1.png or DIR/train/CLASS/1.png."

log = logging.getLogger("roadfed")
Classes = dict[str, list[Path]]


def read_image_folder(folder: Path, side: int | None) -> Parts:
    from learning.images import read_files

    folders = _part_folders(folder)
    parts = {"train": _training_classes(folders.pop("train"))}
    for role, own in folders.items():
        if classes := _classes(own, parts["train"]):
            parts[role] = classes
        else:
            log.warning("%s has no class folders with images, so it is not used.", own)
    names = sorted({name for classes in parts.values() for name in classes})
    words = [name for name in names if not name.isdecimal()]
    if 0 < len(words) < len(names) / 2:
        log.warning("%s: %s is no number, so all classes are numbered anew by name.", folder, words[0])
    for role, classes in parts.items():
        if words and (unknown := sorted(classes.keys() - parts["train"].keys())):
            hint = nearest(unknown[0], parts["train"], otherwise="Rename or remove it.")
            raise InputError(f"{folders[role]} has a class {unknown[0]} with no training images. {hint}")
    numbers = {name: place if words else int(name) for place, name in enumerate(names)}
    labelled = {role: _labelled(classes, numbers) for role, classes in parts.items()}
    x = read_files(str(folder), [file for files, _ in labelled.values() for file in files], side)
    pieces = np.split(x, np.cumsum([len(y) for _, y in labelled.values()])[:-1])
    return {
        role: Part(own, np.array(y, float))
        for (role, (_, y)), own in zip(labelled.items(), pieces, strict=True)
    }


def read_own_images(folder: Path, shape: tuple[int, ...]) -> Part:
    """A holder's training images, brought to the scenario's size and channels."""
    from learning.images import read_to_fit

    classes = _training_classes(_part_folders(folder)["train"])
    if named := [name for name in classes if not name.isdecimal()]:
        raise InputError(
            f"{folder}: name each class folder by the scenario's class number, such as 12, not {named[0]}."
        )
    files, y = _labelled(classes, {name: int(name) for name in classes})
    return Part(read_to_fit(str(folder), files, shape), np.array(y, float))


def _labelled(classes: Classes, numbers: dict[str, int]) -> tuple[list[Path], list[int]]:
    names = sorted(classes, key=numbers.__getitem__)
    return [f for name in names for f in classes[name]], [
        numbers[name] for name in names for _ in classes[name]
    ]


def _part_folders(folder: Path) -> dict[str, Path]:
    """By role. On the road, `train` may just as well be a class."""
    folder = _unwrapped(folder, ())
    below = _listing(folder)[0]
    named = {role: [own for own in below if _is_called(own, names)] for role, names in ROLES.items()}
    if named["train"] and (named["val"] or named["test"] or len(below) == 1):
        if twice := [own for own in named.values() if len(own) > 1]:
            raise InputError(f"{folder} has both {twice[0][0].name} and {twice[0][1].name}. Keep just one.")
        return {role: own[0] for role, own in named.items() if own}
    for own in below:
        if any(own.name.lower() in names for names in ROLES.values()) and _holds_only_folders(own):
            raise InputError(
                f"Cannot tell whether {own} is a class or a part of the data. If it is a class, rename it. "
                f"{LAYOUT}"
            )
    return {"train": folder}


def _is_called(folder: Path, names: Collection[str]) -> bool:
    """`seg_train` and `Final_Test` are parts, where `test_tube`, which holds images itself, is a class."""
    name = folder.name.lower()
    return name in names or (
        any(word in names for word in re.split("[^a-z]", name)) and _holds_only_folders(folder)
    )


def _holds_only_folders(folder: Path) -> bool:
    below, images = _listing(folder)
    return bool(below) and not images


def _unwrapped(folder: Path, known: Collection[str]) -> Path:
    """Unpacking an archive often leaves a lone folder around what it held."""
    seen = set()
    while len(below := _listing(folder)[0]) == 1 and folder.resolve() not in seen:
        if below[0].name.isdecimal() or below[0].name in known or not _listing(below[0])[0]:
            break
        seen.add(folder.resolve())
        folder = below[0]
    return folder


def _training_classes(folder: Path) -> Classes:
    if not (classes := _classes(folder, ())):
        raise InputError(
            f"{folder} holds no IDX files, CIFAR-10 batches or class folders of images. {LAYOUT}"
        )
    return classes


def _classes(folder: Path, known: Collection[str]) -> Classes:
    folder = _unwrapped(folder, known)
    (below, loose), classes, room = _listing(folder), {}, MAX_IMAGES
    for own in below:
        if files := list(islice(_images(own, {folder.resolve()}), room + 1)):
            classes[own.name] = files
        if (room := room - len(files)) < 0:
            raise InputError(f"{folder} holds over {MAX_IMAGES} images, which is the limit.")
    if classes and loose:
        log.warning(
            "%s: images in no class folder are not used (%d, such as %s).", folder, len(loose), loose[0].name
        )
    return classes


def _images(folder: Path, seen: set[Path], depth: int = 1) -> Iterator[Path]:
    """Links are followed, as people build subsets from them, but to each folder only once."""
    if depth > MAX_DEPTH:
        raise InputError(f"{folder} lies deeper than the limit of {MAX_DEPTH} folders. Move its images up.")
    if (real := folder.resolve()) not in seen:
        seen.add(real)
        below, images = _listing(folder)
        yield from images
        for own in below:
            yield from _images(own, seen, depth + 1)


def _listing(folder: Path) -> tuple[list[Path], list[Path]]:
    """The folders and the images in it, by name, without what operating systems leave behind."""
    try:
        with os.scandir(folder) as entries:
            found = sorted((e.name, e.is_dir()) for e in entries if not e.name.startswith(LITTER))
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}.") from error
    return (
        [folder / name for name, is_folder in found if is_folder],
        [
            folder / name
            for name, is_folder in found
            if not is_folder and name.lower().endswith(SUFFIXES + OTHER_IMAGES)
        ],
    )
