"""Data sets by name: fetched once, checked, and kept in a cache."""

import os
from pathlib import Path

import pooch

from learning.errors import InputError
from learning.files import open_bytes, within

LARGEST_UNPACKED = 64 * 2**20
"""The largest of these IDX files has 47 MB."""
HOMES = {
    "mnist": "https://ossci-datasets.s3.amazonaws.com/mnist",
    "fashion-mnist": "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
    "cifar10": "https://www.cs.toronto.edu/~kriz",
}
# SHA-256. IDX files are summed unpacked, because mirrors compress the same bytes differently.
CHECKSUMS = {
    "mnist": {
        "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    },
    "fashion-mnist": {
        "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    },
    "cifar10": {"cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
}


def cache_folder() -> Path:
    return Path(os.environ.get("ROADFED_CACHE") or pooch.os_cache("roadfed"))


def fetch(name: str) -> Path:
    """The IDX folder or the archive of a named data set. Missing or damaged files are downloaded."""
    folder = cache_folder() / name
    mirror = os.environ.get("ROADFED_MIRROR")
    home = f"{mirror.rstrip('/')}/{name}" if mirror else HOMES[name]
    for file, checksum in CHECKSUMS[name].items():
        is_archive = file.endswith(".tar.gz")
        url = f"{home}/{file}" if is_archive else f"{home}/{file}.gz"
        downloader = _download if is_archive else _download_unpacked
        try:
            pooch.retrieve(url, f"sha256:{checksum}", file, folder, downloader=downloader)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Could not download {url}: {error}\n"
                "Point data.source at a copy of your own, or set ROADFED_MIRROR."
            ) from error
    return folder / file if is_archive else folder


def _download(url: str, file: str, cache: pooch.Pooch | None) -> None:
    pooch.HTTPDownloader(chunk_size=2**16, timeout=30)(url, file, cache)


def _download_unpacked(url: str, file: str, cache: pooch.Pooch | None) -> None:
    _download(url, file, cache)
    with open_bytes(Path(file)) as packed:
        unpacked = within(Path(file), packed, LARGEST_UNPACKED)
    Path(file).write_bytes(unpacked)
