from pathlib import Path

import endings
import pytest
from harness import Project


@pytest.fixture(scope="module", params=["fork", "exec"])
def table(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("endings"))
    return project, request.param, endings.run_table(project, "--start", request.param)


@pytest.mark.parametrize(("way", "outcome", "words"), [*endings.WAYS, *endings.HANGS])
def test_each_ending_has_its_name(table, way, outcome, words):
    endings.check(table[2][way], outcome, words)


def test_each_attempt_is_a_process_of_its_own_started_as_asked(table):
    _, start, jobs = table
    attempts = [attempt for job in jobs.values() for attempt in job["attempts"]]
    assert len({attempt["pid"] for attempt in attempts}) == len(attempts)
    assert {attempt["start"] for attempt in attempts} == {start}


def test_a_failed_attempts_files_are_set_aside(table):
    job = table[2]["raises"]
    assert not Path(job["dir"]).exists()
    assert Path(job["attempts"][0]["log"]).with_name("files").joinpath("half-a-model").exists()


def test_no_process_is_left(table):
    table[0].assert_nothing_left()
