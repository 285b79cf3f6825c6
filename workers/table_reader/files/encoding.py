"""Ask chardet which encoding a text file has."""

from __future__ import annotations

import re
from collections.abc import Iterable

UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# With the DOS and Mac pages, or the rarer ISO ones, chardet misreads more Western files than it gains.
_LEGACY = (
    *(f"cp{page}" for page in (*range(1250, 1258), 874, 932, 949)),
    *("gb18030", "big5", "euc-jp", "koi8-r", "iso8859-2"),
)
_WORD = re.compile(rb"[@-~\x80-\xff]+")
_SAMPLED_BYTES = 1 << 18


def encoding_of(blocks: Iterable[bytes], given: str | None) -> str:
    """A codec's name. `given` is the encoding of a file that is not Unicode."""
    import chardet

    candidates, other = UNICODE if given else UNICODE + _LEGACY, given or "cp1252"
    found = chardet.detect(
        _sample(blocks), include_encodings=candidates, no_match_encoding=None, compat_names=False
    )
    return found["encoding"] or other


def _sample(blocks: Iterable[bytes]) -> bytes:
    """The file's first words, and its distinct words that are not ASCII, which digits would drown."""
    words: dict[bytes, None] = {}
    sampled = 0
    for index, block in enumerate(blocks):
        if not index:
            if b"\0" in block:  # UTF-16 and UTF-32 show in where their zeros are.
                return block
            words = dict.fromkeys(_WORD.findall(block[:4096].rpartition(b"\n")[0])[:20])
        if not block.isascii():
            words.update((word, None) for word in _WORD.findall(block) if not word.isascii())
            if (sampled := sampled + len(block)) >= _SAMPLED_BYTES:
                break
    return b"".join(word + b" " for word in words) if sampled else b""
