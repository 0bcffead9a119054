"""Telling users' Python objects apart, from one process to the next.

A pickle will not do: it holds line numbers, the order of sets and a random id for each class, and of an
importable function only the name.
"""

import copyreg
import dis
import functools
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import torch

from scenarios import snapshot

PACKAGES = (*snapshot.PACKAGES, "roadfed")
# What Python notes in a class by itself, some of it only once the class has been used or pickled.
BOOKKEEPING = {
    "__annotations__",
    "__dict__",
    "__doc__",
    "__firstlineno__",
    "__module__",
    "__slotnames__",
    "__weakref__",
    "_abc_impl",
}


class Fingerprints:
    """Digests of code and contents. It remembers each object, so that a large array is read once."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        """The user's own modules that the objects came from."""
        # With the object, whose id could otherwise pass to another.
        self._known: dict[int, tuple[Any, bytes]] = {}

    def of(self, value: Any) -> str:
        return self._digest(value).hex()

    def _digest(self, value: Any) -> bytes:
        if type(value) in (type(None), bool, int, float, complex, str):
            return hashlib.sha256(repr(value).encode()).digest()
        if isinstance(value, bytes):
            return hashlib.sha256(value).digest()
        if id(value) not in self._known:
            self._known[id(value)] = value, b"itself"
            digest = hashlib.sha256(type(value).__qualname__.encode())
            if isinstance(value, np.ndarray) and not value.dtype.hasobject:
                digest.update(repr((value.dtype, value.shape)).encode())
                digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            else:
                for part in self._parts(value):
                    digest.update(self._digest(part))
            self._known[id(value)] = value, digest.digest()
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        if type(value) in (list, tuple):
            return list(value)
        if type(value) in (dict, MappingProxyType):
            return list(value.items())
        if isinstance(value, set | frozenset):
            return sorted(map(self._digest, value))
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            plain = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8)
            return [str(value.dtype), tuple(value.shape), value.requires_grad, plain.numpy()]
        if isinstance(value, ModuleType):
            if _is_installed(value.__name__):
                return [value.__name__]
            self.modules.add(value.__name__)
            return [value.__name__, file_digest(getattr(value, "__file__", None) or "")]
        if isinstance(value, type | FunctionType):
            if _is_a_library_name(value):
                return [value.__module__, value.__qualname__]
            self.modules.add(value.__module__)
            return _class(value) if isinstance(value, type) else _function(value)
        return _state(value)


def file_digest(path: str) -> str | None:
    """None for a folder, or for a file that only the workers have."""
    digest = hashlib.sha256()
    try:
        with Path(path).open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    except OSError:
        return None
    return digest.hexdigest()


def _is_installed(name: str) -> bool:
    if name.partition(".")[0] in (*PACKAGES, *sys.builtin_module_names):
        return True
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name != "__main__" and ("-packages" in file or file.startswith(sysconfig.get_path("stdlib")))


def _is_a_library_name(value: type | FunctionType) -> bool:
    """A library's closure is not one: what it does depends on what it was made with."""
    if not _is_installed(module := value.__module__ or "__main__"):
        return False
    path = value.__qualname__.split(".")
    found = functools.reduce(lambda owner, name: getattr(owner, name, None), path, sys.modules.get(module))
    is_compiled_class = isinstance(value, type) and not value.__flags__ & (1 << 9)  # Py_TPFLAGS_HEAPTYPE
    return is_compiled_class or (found is not None and id(found) == id(value))


def _class(value: type) -> list[Any]:
    members = sorted((name, member) for name, member in vars(value).items() if name not in BOOKKEEPING)
    return [value.__name__, value.__bases__, members]


def _function(value: FunctionType) -> list[Any]:
    used = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
    return [value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, used, vars(value)]


def _names(code: CodeType) -> Iterator[str]:
    """Not `co_names`, which has attributes too: `self.width` has nothing to do with a script's `width`."""
    yield from (
        own.argval for own in dis.get_instructions(code) if own.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _state(value: Any) -> list[Any]:
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    try:
        if isinstance(value, CellType):
            return [value.cell_contents]
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # A lock or an open file has no contents to compare.
        return []
    if isinstance(reduced, str):
        return [reduced, getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
