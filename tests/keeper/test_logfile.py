"""A log that passes its cap is cut while the job still writes to it."""

import os
import subprocess
import time

import pytest

from isorun.keeper.logfile import LogFile


@pytest.mark.parametrize("prints_first", [False, True])
def test_what_a_job_prints_during_the_cut_is_kept_and_comes_last(tmp_path, monkeypatch, prints_first):
    path = tmp_path / "output.log"
    log = LogFile(str(path))
    os.truncate(path, 65 << 20)
    with open(path, "ab") as output:
        job = subprocess.Popen(["sh", "-c", "read line; echo last"], stdin=subprocess.PIPE, stdout=output)
    truncate = os.ftruncate

    def let_the_job_print():
        job.stdin.close()
        time.sleep(0.2)

    def slow_truncate(fd, size):
        if prints_first:
            let_the_job_print()
        truncate(fd, size)
        let_the_job_print()

    monkeypatch.setattr(os, "ftruncate", slow_truncate)
    assert log.grew([job.pid])
    assert job.wait(30) == 0
    log.close()
    assert path.stat().st_size < 34 << 20 and path.read_bytes().endswith(b"last\n")
