"""A temporary folder that is removed when its process ends, even by SIGKILL."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile

# A shell that waits for its input to close, then removes the folder twice, in case dying jobs still write to
# it. It is detached because Ray kills a worker's children.
_CLEANER = 'exec 3<&0; (read _ <&3; for _ in 1 2; do [ -e "$0" ] || exit; sleep 1; rm -rf -- "$0"; done) &'


class Scratch:
    def __init__(self, prefix: str, parent: str | None = None) -> None:
        self.path = os.path.realpath(tempfile.mkdtemp(prefix=prefix, dir=parent))
        theirs, self._lifeline = os.pipe()
        subprocess.run(
            ["/bin/sh", "-c", _CLEANER, self.path],
            stdin=theirs,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        os.close(theirs)

    def remove(self) -> None:
        if self._lifeline >= 0:
            shutil.rmtree(self.path, ignore_errors=True)
            os.close(self._lifeline)
            self._lifeline = -1
