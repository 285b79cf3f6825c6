"""Recognises a step's weights in a file of any format that stores them uncompressed.

A mark is a few bytes from the middle of one array of weights. PyTorch's files, safetensors, NumPy's files
and pickles all hold those very bytes, so a search for them tells which step a file was saved from.
"""

from __future__ import annotations

import inspect
import math
import mmap
import os
import re
import struct
import sys
import traceback
from array import array as Packed
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeVar

# By the name of the array, in hexadecimal.
Marks = dict[str, str]
_Key = TypeVar("_Key")

_BYTES = 32
_FOR_EACH_MODEL = 3
_MAX_MARKS = 24
_MAX_FRAMES = 8
_MAX_OBJECTS = 1000
_MAX_MEMBERS = 40
_MAX_DEPTH = 4
_SMALL = 1 << 16
# A file is searched for the likeliest steps, and then for others until this many bytes have been read.
_LIKELIEST = 4
_BUDGET = 4 << 30
_MAX_CONVERTED = 16 << 20
_DECIMAL = re.compile(rb"-?(?<!\d)\d+\.(\d+)(?:[eE]([-+]?\d{1,3}))?")
_ENOUGH_DIGITS = 8
_PRINTERS = ("isorun.", "logging", "tqdm")
_PLAIN = (str, bytes, int, float, type(None), type, ModuleType, FunctionType)


def of_callers() -> Marks:
    """Mark the models in the variables of the functions that are reporting or printing."""
    return of(chain(*_callers_variables())) if "numpy" in sys.modules else {}


def of_each_caller() -> Marks:
    """The same, but under the name that each of those functions has for an array."""
    return {name: mark for named in _callers_variables() for name, mark in of(named).items()}


def _callers_variables() -> list[list[tuple[str, Any]]]:
    named = []
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    own = (each for each in frames if not str(each.f_globals.get("__name__")).startswith(_PRINTERS))
    for frame in islice(own, _MAX_FRAMES):
        variables = frame.f_locals
        named.append([(f"{frame.f_code.co_name}.{name}", value) for name, value in variables.items()])
        # Before Python 3.13 this is a copy that the frame keeps, and that would keep deleted models alive.
        is_copy = type(variables) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
        if is_copy and sys.getrefcount(variables) <= 3:
            variables.clear()
    return named


def of(named: Iterable[tuple[str, Any]]) -> Marks:
    """Mark the PyTorch models in these values or, if there is none, their arrays."""
    torch = sys.modules.get("torch")
    found: tuple[Marks, Marks] = {}, {}
    for name, value in _within(named):
        with suppress(Exception):  # An array may be sharded, sparse or deleted.
            if torch and isinstance(value, torch.nn.Module):
                found[0].update(_of_module(name, value))
            elif torch and isinstance(value, torch.Tensor):
                found[0].update({name: _of_tensor(value)} if value.requires_grad and value.is_leaf else {})
            elif value.dtype.kind == "f" and value.size > 1 and _is_at_hand(value):
                found[1][name] = _of_array(sys.modules["numpy"].asarray(value))
    # A run of zeros is in any file, and so may four bytes be.
    marks = {name: mark for name, mark in (found[0] or found[1]).items() if len(set(mark)) > 3}
    long = {name: mark for name, mark in marks.items() if len(mark) >= 16}
    return dict(islice((long or marks).items(), _MAX_MARKS))


def _is_at_hand(array: Any) -> bool:
    """Other kinds of array may have to be computed or fetched."""
    is_small_jax = type(array).__module__.startswith("jax") and array.size <= _SMALL
    return bool(is_small_jax or isinstance(array, sys.modules["numpy"].ndarray))


def _within(named: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Yield the modules and arrays in the values, nearest first. No code of the objects' own is run."""
    waiting = deque((name, value, 0) for name, value in named if not name.endswith("__"))
    seen: set[int] = set()
    while waiting and len(seen) < _MAX_OBJECTS:
        name, value, depth = waiting.popleft()
        if issubclass(kind := type(value), _PLAIN) or id(value) in seen:
            continue
        seen.add(id(value))
        if hasattr(kind, "named_parameters") or (hasattr(kind, "dtype") and hasattr(kind, "shape")):
            yield name, value
        elif depth < _MAX_DEPTH and not kind.__module__.startswith("isorun."):
            with suppress(Exception):
                members = islice(_members(value), _MAX_MEMBERS)
                waiting += [(f"{name}.{key}", member, depth + 1) for key, member in members]


def _members(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, list | tuple):
        return enumerate(value)
    return dict.items(value if isinstance(value, dict) else object.__getattribute__(value, "__dict__"))


def _of_module(name: str, module: Any) -> Marks:
    weights = [each for each in module.named_parameters() if each[1].is_contiguous()]
    weights = [each for each in weights if each[1].requires_grad] or weights
    weights = [each for each in weights if each[1].numel() > 1] or weights
    spread = weights[:: -max(1, len(weights) // _FOR_EACH_MODEL)][:_FOR_EACH_MODEL]
    return {f"{name}.{key}": _of_tensor(tensor) for key, tensor in spread}


def _of_tensor(tensor: Any) -> str:
    piece = tensor.detach().view(-1)[_middle(tensor.numel(), tensor.element_size())]
    return bytes(piece.cpu().view(sys.modules["torch"].uint8).tolist()).hex()


def _of_array(array: Any) -> str:
    in_order = array.T if array.flags.f_contiguous else array
    return bytes(in_order.flat[_middle(array.size, array.itemsize)].tobytes()).hex()


def _middle(count: int, size: int) -> slice:
    start = max(0, count - _BYTES // size) // 2
    return slice(start, start + _BYTES // size)


def find(path: str, candidates: Iterable[tuple[_Key, list[str]]]) -> _Key | None:
    """Return the first candidate that has a mark in the file."""
    with (
        suppress(OSError, ValueError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        left = _BUDGET
        for tried, (key, marks) in enumerate(candidates):
            if tried >= _LIKELIEST and left < 0:
                break
            if any(data.find(bytes.fromhex(mark)) >= 0 for mark in marks):
                return key
            left -= len(marks) * os.fstat(file.fileno()).st_size
    return None


def halved(candidates: Iterable[tuple[_Key, list[str]]]) -> Iterator[tuple[_Key, list[str]]]:
    """Marks of float32 as they are in float16 and bfloat16, if no other step's are the same there."""
    converted = [(key, {half for mark in marks for half in _halves(mark)}) for key, marks in candidates]
    counts = Counter(half for _, halves in converted for half in halves)
    return ((key, [half for half in halves if counts[half] == 1]) for key, halves in converted)


def _halves(mark: str) -> Iterator[str]:
    with suppress(struct.error, OverflowError):
        values = struct.unpack("8f", data := bytes.fromhex(mark))
        if sum(1e-3 < abs(value) < 1e3 for value in set(values)) > 4:
            yield Packed("H", [(x + 0x7FFF + (x >> 16 & 1)) >> 16 for x in Packed("I", data)]).tobytes().hex()
            yield struct.pack("8e", *values).hex()


def find_converted(path: str, candidates: Iterable[tuple[_Key, list[str]]]) -> _Key | None:
    """Like `find`, for a small file that is compressed, or holds the weights as text or as float32."""
    import zipfile

    try:
        if os.path.getsize(path) > _MAX_CONVERTED:
            return None
        data = Path(path).read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                is_small = sum(each.file_size for each in archive.infolist()) <= _MAX_CONVERTED
                data = b"".join(map(archive.read, archive.namelist() if is_small else ()))
    except Exception:
        return None
    written = _numbers_in(data)
    for key, marks in islice(candidates, _BUDGET // (1 + 2 * _MAX_MARKS * len(data)) + _LIKELIEST):
        if any(_is_held(bytes.fromhex(mark), data, written) for mark in marks):
            return key
    return None


def _numbers_in(data: bytes) -> dict[int, set[float]]:
    """By their decimal places, where those are too many for another number to be among them by chance."""
    found: dict[int, set[float]] = {}
    for match in _DECIMAL.finditer(data):
        found.setdefault(len(match[1]) - int(match[2] or 0), set()).add(float(match[0]))
    return {places: numbers for places, numbers in found.items() if places > math.log10(100 * len(numbers))}


def _is_held(mark: bytes, data: bytes, written: dict[int, set[float]]) -> bool:
    """A mark does not say its precision, and the wrong one gives numbers that are in no file."""
    for code in ("d", "f"):
        with suppress(ValueError, OverflowError):
            values = Packed(code, mark)
            telling = [value for value in values if 1e-3 < abs(value) < 1e12]
            if len(telling) > 1 and code == "d" and Packed("f", values).tobytes() in data:
                return True
            digits = [
                max(
                    (places for places, numbers in written.items() if round(value, places) in numbers),
                    default=0,
                )
                for value in telling
            ]
            if all(digits) and sum(digits) >= _ENOUGH_DIGITS:
                return True
    return mark in data
