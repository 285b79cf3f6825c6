"""Match categories that another program has respelt: True and 1, 02134 and 2134, São Paulo and sao_paulo."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import product

from .reader import Labels, fold

TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), "1") | dict.fromkeys(
    ("false", "f", "no", "n", "0"), "0"
)


def respelt(labels: Labels, levels: Sequence[str], key: Callable[[str], str] = fold) -> Labels:
    """With each unknown name spelt as the one level that says the same, if there is one."""
    names, known = labels.names.to_pylist(), {"", *map(key, levels)}
    if not (unknown := [name for name in names if key(name) not in known]):
        return labels
    # 1 is "yes" beside 0, and may be "no" beside 2.
    two_valued = all(fold(name) in TRUTH for name in (*levels, *names) if name)
    meaning = (lambda name: TRUTH[fold(name)]) if two_valued else _meaning
    meanings = {level: meaning(level) for level in levels if level}
    counts = Counter(meanings.values())
    spelt = {same: level for level, same in meanings.items() if counts[same] == 1}
    if not two_valued:  # A program that took UTF-8 for Windows text writes São as SÃ£o.
        for level, codec in product(
            (level for level in levels if not level.isascii()), ("cp1252", "latin-1")
        ):
            spelt.setdefault(
                meaning(level.encode().decode(codec, "replace").replace("\xa0", " ").strip()), level
            )
    found = {name: spelt.get(meaning(name), name) for name in unknown}
    return labels.renamed([found.get(name, name) for name in names])


def are_distinct(names: Sequence[str]) -> bool:
    return len(set(map(_meaning, names))) == len(set(map(fold, names)))


def _meaning(name: str) -> str:
    name = fold(name)
    if number := re.fullmatch(r"\+?(-?)0*(\d+)(?:[.,](\d*?)0*)?", name):
        return f"{number[1]}{number[2]}.{number[3] or ''}"
    if (
        not name.isascii()
    ):  # Only Latin letters lose their accents: in other scripts a mark makes another word.
        name = re.sub("(?<=[a-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", name))
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", " ", name)
