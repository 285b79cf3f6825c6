"""The verb doctor."""

from __future__ import annotations

import typer

from isorun.cli.flags import JsonFlag, Quiet, StoreFlag, print_json
from isorun.core.text import one_line

_WIDTH = 16


def register(app: typer.Typer) -> None:
    app.command()(doctor)


def doctor(store: StoreFlag = None, as_json: JsonFlag = False, quiet: Quiet = False) -> None:
    """Check this machine: versions, cores, memory, devices, forking and the store. Exit 1 on a fault."""
    from isorun.diagnose.doctor import FAULT, examine

    findings = []
    for finding in examine(store):
        findings.append(finding)
        if not as_json and (finding.status == FAULT or not quiet):
            print(f"{finding.status:<9}{finding.topic:<{_WIDTH}} {one_line(finding.detail, 600)}", flush=True)
            if finding.remedy:
                print(f"{'':<{_WIDTH + 10}}{finding.remedy}", flush=True)
    healthy = all(finding.status != FAULT for finding in findings)
    if as_json:
        print_json({"ok": healthy, "checks": [finding._asdict() for finding in findings]})
    raise typer.Exit(0 if healthy else 1)
