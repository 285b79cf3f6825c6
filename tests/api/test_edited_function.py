"""After a notebook's function is edited, nobody can take the old code's results for the new one's."""

import subprocess
import sys


def test_the_hint_leads_to_the_new_code_and_old_results_say_so_first(project):
    project.write(
        "cells.py",
        """
        import html, re, isorun

        def train(job):
            return {"score": 1 / 0}
        failed = isorun.run(train, name="r")
        [hint] = re.findall(r"isorun.resume[^<\\n]*", html.unescape(failed._repr_html_()))

        def train(job):
            return {"score": 1}
        again = isorun.resume("r", retry_failed=True)
        assert not again.ok and any("stored copy of train" in note for note in again.notes)
        fixed = eval(hint)
        assert fixed.ok and fixed.best.metrics["score"].mean == 1 and repr(fixed).startswith("Result(")

        def train(job):
            return {"score": 2}
        for old in (isorun.resume("r", allow_changes=True), isorun.run(train, name="r", allow_changes=True)):
            assert old.best.metrics["score"].mean == 1
            for view in (repr(old), old.notes[0], re.sub("<.*?>", "", old._repr_html_())):
                assert view.startswith("Nothing was trained"), view
        """,
    )
    done = subprocess.run(
        [sys.executable, "cells.py"], cwd=project.path, env=project.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert project.isorun("show", "r").stdout.startswith("Nothing was trained")
