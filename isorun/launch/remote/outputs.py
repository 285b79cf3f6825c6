"""On a node: brings the models that a job saved outside its folder into it, before that is fetched."""

from __future__ import annotations

import os

from isorun.core.protocol import Ending, Spec
from isorun.inputs.outputs import Outputs
from isorun.system import atomic, file_journal


class NodeOutputs:
    def __init__(self) -> None:
        self._specs: dict[str, Spec] = {}
        self._had_company: set[str] = set()
        # By each run's cache folder.
        self._outputs: dict[str, Outputs] = {}

    def began(self, spec: Spec) -> None:
        self._specs[spec.token] = spec
        if len(self._specs) > 1:
            self._had_company |= self._specs.keys()

    def ended(self, ending: Ending) -> None:
        """The attempt's journal tells the driver what was found."""
        spec, had_company = self._specs.pop(ending.token), ending.token in self._had_company
        self._had_company.discard(ending.token)
        if spec.task != "train":
            return
        root, inputs = spec.node_root, [spec.data] if spec.data else []
        outputs = self._outputs.setdefault(
            spec.cache_dir, Outputs(spec.cwd, spec.cache_dir, inputs, searches=not spec.link)
        )
        saved = file_journal.Journal(spec.folder).saved
        saved = [root + path if os.path.lexists(root + path) else path for path in saved]
        if not (ending.returned and ending.returned.how == "returned" and os.path.isdir(spec.dir)):
            outputs.release(spec.dir, saved)
            return
        try:
            shared, lost = outputs.collect(spec.dir, saved, ending.started or 0, had_company)
        except OSError as error:
            ending.disk_full = error.errno in atomic.DISK_FULL
            ending.lost = f"its model could not be copied into its folder: {error}"
            return
        if shared or spec.dir in outputs.filled:
            folders = [folder.removeprefix(root) for folder in lost]
            file_journal.append(
                spec.folder, file_journal.COLLECTED, (shared or "").removeprefix(root), folders
            )
