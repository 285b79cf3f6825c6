"""The figures that Matplotlib's pyplot has open, which code draws on without naming them."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

DRAWING = frozenset({"matplotlib.pyplot", "seaborn"})
_OF_THIS_PROCESS = ("canvas", "_canvas_callbacks", "_number", "_restore_to_pylab", "__mpl_version__")


def open_figures() -> list[Any]:
    """The current one is last. pyplot opens each of them again where it is unpickled."""
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    return [manager.canvas.figure for manager in helpers.Gcf.get_all_fig_managers()] if helpers else []


def is_figure(thing: Any) -> bool:
    return issubclass(type(thing), getattr(sys.modules.get("matplotlib.figure"), "Figure", ()))


def update(figure: Any, state: dict[str, Any], _: list[str]) -> None:
    """`__setstate__` would give the figure a second canvas, and open it twice."""
    vars(figure).update({name: value for name, value in state.items() if name not in _OF_THIS_PROCESS})
    figure.stale = True


def settle(_: None, opened: list[Any], closed: Iterable[Any]) -> None:
    """Close the figures that the child closed. Those that it `opened` are open since they were loaded."""
    for figure in closed:
        sys.modules["matplotlib.pyplot"].close(figure)
