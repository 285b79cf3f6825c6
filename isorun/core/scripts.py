"""Which words of a command name a script."""

_SUFFIXES = (".py", ".sh", ".bash", ".r", ".jl", ".lua", ".js", ".pl", ".rb")


def is_script(word: str) -> bool:
    return word.lower().endswith(_SUFFIXES)
