"""What goes to a machine, as one tar stream: its bundle, users' files, the package, and the installer."""

import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import IO

from learning.errors import InputError
from roadfed.field.bundle import FILES
from roadfed.field.provision import AUTHORITY_FOLDER, BUNDLES, OPERATOR, PROVISIONED

PACKAGES = ("broker", "cloud", "learning", "roadfed", "rsu_edge", "scenarios", "vehicle_obu")
INSTALLER = Path(__file__).with_name("install.sh")
REQUIREMENTS = Path(__file__).with_name("requirements.txt")
SITE = Path(__file__).resolve().parents[2]


def by_name(files: Sequence[Path], testbed: Path) -> dict[str, Path]:
    """Users' files and folders under their base names, if they can all be sent."""
    named: dict[str, Path] = {}
    for file in files:
        path, testbed = Path(os.path.abspath(file)), testbed.resolve()  # noqa: PTH100 (a link keeps its name)
        if not path.exists():
            raise InputError(f"{file} does not exist.")
        if named.setdefault(path.name, path) != path:
            raise InputError(f"{named[path.name]} and {path} would have the same name there. Rename one.")
        if any(_holds_keys(part.resolve(), testbed) for part in _within(path)):
            raise InputError(f"{file} would give the testbed's keys away. Name only models and data.")
    return named


def keep(bundle: Path, files: dict[str, Path]) -> None:
    """Copy `files` into a local bundle, each in place of its namesake."""
    for name, source in files.items():
        place = bundle / FILES / name
        try:
            place.parent.mkdir(0o700, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".part-", dir=bundle) as draft:
                if source.is_dir():
                    shutil.copytree(source, Path(draft, "new"))
                else:
                    shutil.copyfile(source, Path(draft, "new"))
                if place.is_dir() or (place.exists() and source.is_dir()):
                    place.replace(Path(draft, "old"))
                Path(draft, "new").replace(place)
        except OSError as error:
            raise InputError(f"Cannot copy {source} into {bundle}: {error}.") from error


def pack(stream: IO[bytes], bundle: Path, whole: bool) -> None:
    """Unless `whole`, only what provisioning wrote."""
    with tarfile.open(fileobj=stream, mode="w|", dereference=True) as tar:
        for file in [file for pattern in PROVISIONED for file in bundle.glob(pattern)]:
            tar.add(file, file.relative_to(bundle).as_posix(), filter=_private)
        if whole:
            if (bundle / FILES).is_dir():
                tar.add(bundle / FILES, FILES, filter=_private)
            _pack_package(tar)
        # Last, so that a stream that was cut short installs nothing.
        tar.add(INSTALLER, INSTALLER.name, filter=_private)


def _pack_package(tar: tarfile.TarFile) -> None:
    def source_only(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if member.name.endswith("/__pycache__") else _private(member)

    for package in PACKAGES:
        tar.add(SITE / package, f"lib/{package}", filter=source_only)
    tar.add(REQUIREMENTS, "lib/requirements.txt", filter=_private)
    metadata = f"Metadata-Version: 2.1\nName: roadfed\nVersion: {version('roadfed')}\n".encode()
    member = tarfile.TarInfo(f"lib/roadfed-{version('roadfed')}.dist-info/METADATA")
    member.size = len(metadata)
    tar.addfile(_private(member), io.BytesIO(metadata))


def _private(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Run by root, tar would restore this machine's owners and modes, whatever the umask."""
    member.mode = 0o700 if member.isdir() or member.mode & 0o100 else 0o600
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def _within(path: Path) -> Iterator[Path]:
    yield path
    for folder, folders, files in os.walk(path, followlinks=True):
        yield from (Path(folder, name) for name in folders + files)


def _holds_keys(path: Path, testbed: Path) -> bool:
    if not path.is_relative_to(testbed):
        return testbed.is_relative_to(path)
    parts = path.relative_to(testbed).parts
    is_users = parts[:1] == (BUNDLES,) and parts[2:3] == (FILES,)
    return not parts or (parts[0] in (AUTHORITY_FOLDER, BUNDLES, OPERATOR) and not is_users)
