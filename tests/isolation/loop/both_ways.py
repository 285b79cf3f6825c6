"""Runs programs plainly and isolated, and prints as JSON what each printed and left in its variables.

python both_ways.py PROGRAMS.json
"""

import contextlib
import io
import json
import random
import re
import runpy
import sys
import textwrap
import types
from collections import deque
from pathlib import Path

import numpy as np

import isorun


def described(value, seen):
    """Nested lists, in which a second mention of a container is its number."""
    kind = type(value).__name__
    if isinstance(value, types.ModuleType | types.FunctionType | types.MethodType | type):
        return getattr(value, "__name__", kind)
    if isinstance(value, int | float | str | bytes | types.NoneType | np.generic):
        return repr(value)
    if id(value) in seen and not isinstance(value, tuple):
        return seen[id(value)][0]
    seen[id(value)] = len(seen), value
    if isinstance(value, dict):
        return [kind, [[repr(key), described(item, seen)] for key, item in value.items()]]
    if isinstance(value, list | tuple | deque | set):
        return [kind, [described(item, seen) for item in (sorted(value) if kind == "set" else value)]]
    if isinstance(value, np.ndarray):
        return [kind, str(value.dtype), repr(value.tolist())]
    if kind in ("DataFrame", "Series"):
        return [kind, str(value.dtypes), value.to_csv()]
    if type(value).__module__ == "__main__" or type(value).__module__.startswith("sklearn"):
        state = {name: item for name, item in getattr(value, "__dict__", {}).items() if name[-2:] != "__"}
        return [kind, described(dict(sorted(state.items())), seen), re.sub(r"0x\w+", "", repr(value))]
    return re.sub(r"0x\w+", "", repr(value))


def outcome(path, each):
    random.seed(0)
    np.random.seed(0)
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            variables = runpy.run_path(path, {"each": each}, "__main__")
        except Exception as error:
            return {"raised": f"{error!r} {error.__cause__ or ''}"}
    variables = variables.get("_locals", variables)
    # Python 3.12 and later set unbound locals to None at a jump, and cannot delete another frame's.
    left = {
        name: value
        for name, value in sorted(variables.items())
        if name[0] != "_" and name != "each" and value is not None and "was deleted" not in repr(value)
    }
    return {"stdout": out.getvalue(), "stderr": err.getvalue(), "variables": described(left, {})}


def main():
    results = {}
    for number, (name, text) in enumerate(json.loads(Path(sys.argv[1]).read_text()).items()):
        in_function = f"def main():\n{textwrap.indent(text, '    ')}\n    return locals()\n_locals = main()\n"
        for place, source in (("script", text), ("function", in_function)):
            path = Path(f"{place}_{number}.py")
            path.write_text(source, encoding="utf-8")
            results[f"{name} ({place})"] = [outcome(str(path), each) for each in (iter, isorun.isolate)]
    print(json.dumps(results))


if __name__ == "__main__":
    main()
