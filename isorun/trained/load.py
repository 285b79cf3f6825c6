"""Loads a run or a published folder into this process."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from isorun.core.input_roles import imported_modules
from isorun.core.observer import Observer
from isorun.loader import model as loader
from isorun.loader.code import Code, published_code
from isorun.runs import one_trial
from isorun.system.stored_code import StoredCode
from isorun.trained import find
from isorun.trained.predict import answers
from isorun.trained.published import Model


class _Stored(Code):
    """A run's stored modules, under the paths that they had."""

    files: StoredCode

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with super().in_use(), self.files.serving():
            yield


def in_this_process(model: Model, unchecked: bool = False) -> loader.Model:
    again = model.again
    assert again
    answers.carry_out(answers.require_same(model, {}, Observer(), unchecked))
    return _loaded(model)._follow(model.is_current, lambda: in_this_process(again(), unchecked))


def _loaded(model: Model) -> loader.Model:
    folds = list(map(Path, model.folders))
    if model.members is not None:
        return loader.Model(model.about, folds, None)
    if "models" in model.about:
        return loader.Model(model.about, folds, published_code(folds[0].parent, model.about))
    if not one_trial.is_one_code(model.code):
        one_trial.refuse_mixed(str(folds[0].parent))
    stored = model.code[-1] if model.code else None
    found = stored.sources if stored else find.sources_of(model)
    names = {Path(place).parts[0].removesuffix(".py") for place in found.files}
    names |= {name.partition(".")[0] for name in found.imported}
    if stored:
        names |= {name.partition(".")[0] for name in imported_modules(stored.prints)}
    folders = [found.root, *model.import_path, *found.import_path]
    code = (_Stored if stored else Code)(
        folders, names, os.path.join(found.root, next(iter(found.files))), found.module
    )
    if stored and isinstance(code, _Stored):
        code.files = StoredCode(stored.tree, (model.cwd, stored.cwd))
    return loader.Model(model.about, folds, code, model.cwd)
