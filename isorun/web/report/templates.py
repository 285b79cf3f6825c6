"""The templates, scripts and styles that the report and `isorun ui` share."""

from __future__ import annotations

import json
import time
from importlib import resources

import jinja2
from markupsafe import Markup

import isorun
from isorun.core import text, units

SCRIPTS = ("state", "filter", "table", "charts", "plotting", "sketch", "scores", "curves", "attempts", "run")


def asset(name: str) -> str:
    return resources.files("isorun.web.report").joinpath("assets", name).read_text(encoding="utf-8")


def script() -> str:
    """The page's scripts, joined into one. The page calls `startPage()` to start them."""
    return "\n".join(asset(f"{name}.js") for name in SCRIPTS)


def as_json(value: object) -> str:
    """With no "<" in it, no text can end the script element that holds the data."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def environment(*packages: str) -> jinja2.Environment:
    """Finds templates in the `assets` folder of this package, and of `packages`. It escapes every value."""
    loaders = [jinja2.PackageLoader(package, "assets") for package in ("isorun.web.report", *packages)]
    found = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.globals["version"] = isorun.__version__
    found.filters.update(
        json=lambda value: Markup(as_json(value)),
        line=text.one_line,
        plain=text.plain,
        number=text.format_number,
        value=text.format_value,
        params=text.format_params,
        plural=text.plural,
        size=units.format_size,
        duration=units.format_duration,
        date=lambda when: time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(when)),
    )
    return found
