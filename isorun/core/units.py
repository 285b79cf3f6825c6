"""Sizes and durations, read as people spell them and written as people read them."""

from __future__ import annotations

import re

_NUMBER = r"(\d{1,20}(?:\.\d{0,20})?(?:e\d{1,2})?|\.\d{1,20})"
_SIZE = re.compile(_NUMBER + r"\s*(?:([kmgt])i?b?|b|bytes?)?", re.ASCII)
_DURATION_PART = re.compile(_NUMBER + r"\s*([a-z]+)[\s,]*", re.ASCII)
_CLOCK = re.compile(r"(\d{1,6}):([0-5]\d):([0-5]\d)", re.ASCII)
_SECONDS = {
    spelling: seconds
    for spellings, seconds in [
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
    ]
    for spelling in spellings.split()
}


def parse_size(text: str) -> int:
    """Bytes. K, M, G and T are powers of 1024, with or without "B" or "iB"."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise ValueError("write a size such as 512M, 4G or 1.5GiB")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def parse_duration(text: str) -> float:
    """Seconds, from "90", "30m", "1h30m", "2 hours" or "01:30:00"."""
    text = text.strip().lower()
    if re.fullmatch(_NUMBER, text, re.ASCII):
        return float(text)
    if clock := _CLOCK.fullmatch(text):
        return int(clock[1]) * 3600.0 + int(clock[2]) * 60 + int(clock[3])
    total, position = 0.0, 0
    while (part := _DURATION_PART.match(text, position)) and part[2] in _SECONDS:
        total += float(part[1]) * _SECONDS[part[2]]
        position = part.end()
    if not text or position < len(text):
        raise ValueError("write a duration such as 90s, 30m, 1h30m or 01:30:00")
    return total


def format_size(size: float) -> str:
    for unit, power in (("TiB", 40), ("GiB", 30)):
        if size >= 1 << power:
            return f"{size / (1 << power):.1f} {unit}"
    for unit, power in (("MiB", 20), ("KiB", 10)):
        if size >= 1 << power:
            return f"{size / (1 << power):.0f} {unit}"
    return f"{size:.0f} B"


def format_duration(seconds: float) -> str:
    if 0 < seconds < 0.1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s".replace(".0 ", " ")
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s" if rest else f"{minutes} min"
    return f"{minutes // 60} h {minutes % 60} min"
