"""Which modules a job has loaded."""

import sys

from isorun.system import modules


def test_new_modules_are_found_though_old_ones_were_removed(monkeypatch):
    monkeypatch.setitem(sys.modules, "earlier", sys)
    monkeypatch.setitem(sys.modules, "removed", sys)
    modules.mark_loaded()
    monkeypatch.setitem(sys.modules, "first", sys)
    monkeypatch.delitem(sys.modules, "removed")
    monkeypatch.setitem(sys.modules, "second", sys)
    assert sorted(modules.loaded_since_mark()) == ["first", "second"]
