"""The page's addresses, and the rules that every request and response must meet."""

from __future__ import annotations

import time
from functools import cache
from importlib import resources
from typing import Any

from flask import Flask, Response, abort, request
from werkzeug.exceptions import HTTPException

from isorun.core.text import plain
from isorun.errors import IsorunError, UsageError
from isorun.store.folders import Store
from isorun.web import comparison, logs, models, run_list
from isorun.web.report import templates
from isorun.web.watched import WatchedStore

# Any port, as an SSH tunnel may change it. Refusing other names defeats DNS rebinding.
_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self' 'unsafe-inline'; "
        "img-src data: blob:; base-uri 'none'; form-action 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


@cache
def _static(name: str) -> tuple[bytes, str]:
    """The only files that are served. No address is ever turned into a path."""
    own = resources.files("isorun.web").joinpath("assets")
    match name:
        case "plotly.js":
            from plotly.offline import get_plotlyjs

            text = get_plotlyjs()
        case "page.js":
            scripts = (own.joinpath(file).read_text("utf-8") for file in ("views.js", "live.js"))
            text = "\n".join([templates.script(), *scripts])
        case "page.css":
            text = templates.asset(name) + own.joinpath("live.css").read_text("utf-8")
        case _:
            abort(404)
    return text.encode(), "text/css" if name.endswith(".css") else "text/javascript"


def _number(name: str) -> int | None:
    if (text := request.args.get(name)) is None:
        return None
    if not (text.isascii() and text.isdigit() and len(text) < 18):
        raise UsageError(f"The {name} in this address must be a whole number.")
    return int(text)


def _json(value: object) -> Response:
    return Response(templates.as_json(value), mimetype="application/json")


def create_app(store: Store, root: str) -> Flask:
    """`root` is the start of every path."""
    app = Flask(__name__, static_folder=None)
    watched = WatchedStore(store)
    environment = templates.environment("isorun.web")
    environment.globals.update(store=plain(str(store.path)), layout="live.html.j2", root=root)

    # Pay for these at the start, and not while the first reader waits.
    _static("plotly.js")
    for template in environment.list_templates(["j2"]):
        environment.get_template(template)

    def render(template: str, **context: Any) -> bytes:
        page = environment.get_template(f"{template}.html.j2")
        return page.render({"data": {}, "now": time.time(), **context}).encode(errors="replace")

    @app.before_request
    def refuse_other_hosts() -> Response | None:
        host = request.headers.get("Host", "").lower()
        name, _, port = host.rpartition(":")
        if host in _HOSTS or (name in _HOSTS and port.isdigit()):
            return None
        return Response("isorun ui answers only at 127.0.0.1 and localhost.\n", 403, mimetype="text/plain")

    @app.after_request
    def finish(response: Response) -> Response:
        response.headers.update(_HEADERS)
        if response.status_code == 200:
            # The page asks again and again, and gets an empty answer while nothing has changed.
            response.add_etag()
            response.make_conditional(request)
        return response

    @app.errorhandler(IsorunError)
    @app.errorhandler(HTTPException)
    @app.errorhandler(OSError)
    def explain(error: Exception) -> tuple[bytes, int]:
        if isinstance(error, HTTPException):
            status = error.code or 500
            known = {404: "There is no page at this address.", 405: "This page is read-only."}
            message = known.get(status, "This page could not be made. See the output of `isorun ui`.")
        else:
            status, message = 404 if isinstance(error, UsageError) else 409, plain(str(error))
        return render("problem", message=message), status

    @app.get("/static/<name>")
    def static_file(name: str) -> Response:
        content, kind = _static(name)
        return Response(content, mimetype=kind)

    @app.get("/")
    def runs() -> bytes:
        return render("runs", **run_list.context(watched))

    @app.get("/runs/<name>")
    def run(name: str) -> Response:
        page, version = watched.run(name).page(lambda context: render("run", **context))
        response = Response(page)
        response.set_etag(version)
        return response

    @app.get("/runs/<name>/trials.json")
    def every_trial(name: str) -> Response:
        return _json(watched.run(name).every_trial())

    @app.get("/runs/<name>/trial.json")
    def trial(name: str) -> Response:
        return _json(watched.run(name).trial(_number("trial") or 0))

    @app.get("/runs/<name>/attempts.json")
    def attempts(name: str) -> Response:
        return _json(watched.run(name).attempts())

    @app.get("/runs/<name>/importance.json")
    def importance(name: str) -> Response:
        return _json(watched.run(name).importance())

    @app.get("/runs/<name>/log")
    def log(name: str) -> bytes:
        place = (_number(key) for key in ("trial", "fold", "attempt", "start"))
        return render("log", **logs.context(watched.run(name).result(), *place))

    @app.get("/compare")
    def compare() -> bytes:
        return render("compare", **comparison.context(watched, request.args.getlist("run")))

    @app.get("/models")
    def model_list() -> bytes:
        return render("models", **models.list_context(store))

    @app.get("/models/<path:name>")
    def model(name: str) -> bytes:
        return render("model", **models.model_context(store, name, request.args.get("path")))

    return app
