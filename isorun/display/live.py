"""The live view on a terminal: logs scroll above a table of the running jobs."""

from __future__ import annotations

import time

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from isorun.core.text import format_metrics
from isorun.core.units import format_duration, format_size
from isorun.display.lines import Line
from isorun.display.state import RunningJobsDisplay

_REFRESH = 0.5


class LiveDisplay(RunningJobsDisplay):
    def __init__(self, named: bool = False) -> None:
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        super().__init__(self._console.file.write, named)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._drawn_at = 0.0
        self._unshown: list[Line] = []

    def show(self, lines: list[Line]) -> None:
        self._unshown += lines
        if time.monotonic() - self._drawn_at >= _REFRESH or len(self._unshown) >= 500:
            self._drawn_at = time.monotonic()
            self._live.start()
            self._live.update(self._view(), refresh=not self._unshown)
            self._print()

    def finish(self) -> None:
        self._live.stop()
        self._print()

    def _print(self) -> None:
        lines, self._unshown = self._unshown, []
        parts = (
            Text.assemble((f"[{label}] " if label else "", "cyan"), (text, style))
            for label, text, style in lines
        )
        if lines:
            self._console.print(Text("\n").join(parts), soft_wrap=True)

    def _view(self) -> Group:
        rows = list(self.rows.copy().values())
        shown = rows[: max(1, self._console.height - 8)]
        table = Table(box=None, header_style="bold", pad_edge=False, expand=True)
        table.add_column("job", style="cyan", no_wrap=True)
        for name in ("time", "memory", "epoch"):
            table.add_column(name, justify="right", no_wrap=True)
        table.add_column("metrics", no_wrap=True, ratio=1)
        for row in shown:
            seconds = format_duration(round(time.monotonic() - row.began))
            memory = format_size(row.memory) if row.memory else ""
            ordered = dict(sorted(row.metrics.items(), key=lambda item: not item[0].startswith("val_")))
            table.add_row(Text(row.label), seconds, memory, row.epoch, Text(format_metrics(ordered)))
        more = f", {len(rows) - len(shown)} more running" if len(rows) > len(shown) else ""
        footer = Table.grid(padding=(0, 1))
        footer.add_row(ProgressBar(max(self.total, 1), self.done, width=24), self.headline() + more)
        return Group(Text(), *([table] if rows else []), footer)
