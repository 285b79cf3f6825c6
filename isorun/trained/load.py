"""Loads a run or a published folder into this process."""

from __future__ import annotations

import os
from pathlib import Path

from isorun.loader import model as loader
from isorun.loader.code import Code, published_code
from isorun.trained import find
from isorun.trained.published import Model


def in_this_process(model: Model) -> loader.Model:
    again = model.again
    assert again
    return _loaded(model)._follow(model.is_current, lambda: in_this_process(again()))


def _loaded(model: Model) -> loader.Model:
    folds = list(map(Path, model.folders))
    if model.members is not None:
        return loader.Model(model.about, folds, None)
    if "models" in model.about:
        return loader.Model(model.about, folds, published_code(folds[0].parent, model.about))
    found = find.sources_of(model)
    names = {Path(place).parts[0].removesuffix(".py") for place in found.files}
    names |= {name.partition(".")[0] for name in found.imported}
    folders = [found.root, *model.import_path, *found.import_path]
    code = Code(folders, names, os.path.join(found.root, next(iter(found.files))), found.module)
    return loader.Model(model.about, folds, code, model.cwd)
