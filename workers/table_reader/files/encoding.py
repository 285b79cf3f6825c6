"""Ask chardet which encoding a text file has."""

from __future__ import annotations

import re
from collections.abc import Iterable

UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# Scripts that a few words tell apart. With cp1250 among them, Western "£5" and "España" are misread.
_LEGACY = ("cp1252", "cp1251", "cp932", "gb18030", "cp949")
_WORD = re.compile(rb"[@-~\x80-\xff]+")
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{4}|^[\xc0-\xff]{2,}$|^([\x81-\x9f].){2}")  # The last: Shift-JIS.
_WORD_BYTES = bytes(range(64, 127)) + bytes(range(128, 256))
_SAMPLED_BYTES = 1 << 18
_SAMPLED_WORDS = 300


def encoding_of(blocks: Iterable[bytes], given: str | None) -> str:
    """A codec's name. `given` is the encoding of a file that is not Unicode."""
    import chardet

    sample = _sample(blocks)
    candidates = UNICODE if given else UNICODE + (_LEGACY[:1] if _is_latin(sample) else _LEGACY)
    found = chardet.detect(sample, include_encodings=candidates, no_match_encoding=None, compat_names=False)
    return found["encoding"] or given or _LEGACY[0]  # What looks binary gets None, whatever the arguments.


def holds_utf8(blocks: Iterable[bytes]) -> bool:
    """Whether half or more of the accented letters are UTF-8, which any other encoding would garble."""
    letters = [letter for letter in _sample(blocks).decode(errors="replace") if not letter.isascii()]
    return 0 < 2 * letters.count("\ufffd") <= len(letters)


def _is_latin(sample: bytes) -> bool:
    """Accents stand among ASCII letters. Offered cp1251 for such words, chardet misreads one in ten."""
    words = re.sub(rb"(.)\1+", rb"\1", sample).split()  # "££££" is no word.
    return 2 * sum(not _OTHER_SCRIPT.search(word) for word in words) > len(words)


def _sample(blocks: Iterable[bytes]) -> bytes:
    """The distinct words that are not ASCII: chardet scores only the first 16 KB of what it is given.

    A space follows each, or chardet takes a last "é" for the start of a UTF-8 character.
    """
    words: dict[bytes, None] = {}
    sampled, unfinished = 0, b""
    for index, block in enumerate(blocks):
        if not index and b"\0" in block:  # UTF-16 and UTF-32 show in where their zeros are.
            return block
        text = unfinished + block
        whole = text.rstrip(_WORD_BYTES) or text
        unfinished = text[len(whole) :]
        if not whole.isascii():
            words.update((word, None) for word in _WORD.findall(whole) if not word.isascii())
            sampled += len(whole)
            if sampled >= _SAMPLED_BYTES or len(words) >= _SAMPLED_WORDS:
                return b"".join(word + b" " for word in list(words)[:_SAMPLED_WORDS])
    return b"".join(word + b" " for word in [*words, unfinished] if not word.isascii())
