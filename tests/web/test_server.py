"""What the server answers and refuses. Each test starts its own, on the loopback address."""

import http.client
import json
import pickle
import re
import signal
import socket
import subprocess
import urllib.request
from contextlib import closing
from dataclasses import replace
from urllib.parse import urlsplit

import psutil
import pytest
from markupsafe import escape
from stored_search import HOSTILE, write_search

import isorun
from isorun.core.records import RunStatus, Status, TrialRecord
from isorun.queueing import entries, waiter
from isorun.store import labels
from isorun.store.folders import Store
from isorun.store.ledger import LedgerWriter
from isorun.system.lock import Lock


@pytest.fixture
def server(tmp_path):
    write_search(tmp_path / "store", "a")
    with isorun.ui(port=0, store=tmp_path / "store") as server:
        yield server


def ask(server, path, method="GET", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request(method, urlsplit(server.url).path + path[1:], headers=headers)
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response


def data_of(response):
    return json.loads(response.text.partition('id="data">')[2].partition("</script>")[0])


def test_only_local_host_names_are_answered_on_any_port(server):
    for host in ("localhost:9000", "127.0.0.1", f"LOCALHOST:{server.port}", "[::1]:80"):
        assert ask(server, "/", Host=host).status == 200
    for host in ("example.invalid", "localhost.example.invalid:80", "127.0.0.1.example.invalid", ""):
        for path in ("/", "/runs/a", "/static/page.js", "/nothing"):
            response = ask(server, path, Host=host)
            assert response.status == 403 and str(server.store) not in response.text


def test_nothing_is_served_without_the_token_and_every_link_has_it(server, monkeypatch):
    root = urlsplit(server.url).path
    for path in ("/", "/runs/a", "/static/page.js", "/models", f"{root[:-2]}/", "/%C3%A9/", f"/x/..{root}"):
        with pytest.raises(urllib.error.HTTPError, match="403") as refusal:
            urllib.request.urlopen(f"http://127.0.0.1:{server.port}{path}")
        assert root[1:-1].encode() not in refusal.value.read()
    for path in ("/", "/runs/a", "/runs/a/log", "/compare?run=a&run=a:3", "/models", "/nothing"):
        response = ask(server, path)
        links = re.findall(r'(?:href|src)="(/[^"]*)', response.text)
        assert links and all(link.startswith(root) for link in links) and not response.headers["Set-Cookie"]
    assert f'src="{server.url}"' in server._repr_html_()
    monkeypatch.setenv("ISORUN_UI_TOKEN", "short")
    with pytest.raises(isorun.UsageError, match="16 to 200"):
        isorun.ui(port=0)


def test_it_changes_nothing_and_unpickles_nothing(server, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in server.store.rglob("*") if path.is_file()}

    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    before = contents()
    paths = ["", "runs/a", "runs/a/trial.json?trial=3", "runs/a/attempts.json", "runs/a/log", "models"]
    for path in [*paths, "compare?run=a&run=a:3"]:
        response = ask(server, f"/{path}")
        assert response.status == 200 and "default-src 'none'" in response.headers["Content-Security-Policy"]
        assert HOSTILE not in response.text
        assert {ask(server, f"/{path}", method).status for method in ("POST", "PUT", "DELETE")} == {405}
    assert contents() == before


def test_nothing_outside_the_store_is_served(server, tmp_path):
    (tmp_path / "secret.txt").write_text("the secret")
    (server.store / "linked").symlink_to(write_search(tmp_path, "outside").path)
    for trial in (0, 4):
        log = server.store / f"a/attempts/trial-{trial}/fold-0.1/output.log"
        log.unlink()
        log.symlink_to(tmp_path / "secret.txt")
    for path in ("/runs/a", "/runs/a/log"):
        response = ask(server, path)
        assert response.status == 200 and "the secret" not in response.text
    assert "leads out of the store" in ask(server, "/runs/linked").text
    for path in ("/runs/..%2Foutside", "/runs/..", "/static/../../secret.txt", "/runs/a/ledger.sqlite"):
        assert ask(server, path).status == 404
    assert ask(server, "/compare?run=a&run=../outside").status == 404


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/runs/b", "no run named b"),
        ("/runs/a/log?trial=99", "has no trial 99"),
        ("/runs/a/log?fold=3", "has no fold 3"),
        ("/runs/a/log?attempt=2", "no such attempt"),
        ("/runs/a/log?trial=-1", "must be a whole number"),
        ("/models/none", "no model named"),
        ("/compare?run=a", "Tick from 2 to 8 runs"),
    ],
)
def test_a_wrong_address_is_explained(server, path, message):
    response = ask(server, path)
    assert response.status == 404 and message in response.text


def test_an_empty_store_and_a_damaged_run_say_so(server, tmp_path):
    with isorun.ui(port=0, store=tmp_path / "none") as empty:
        assert "There are no runs" in ask(empty, "/").text and not empty.store.exists()
    write_search(server.store, "b").ledger.write_bytes(b"not a database" * 100)
    listing = ask(server, "/")
    assert "The run <b>b</b> cannot be read" in listing.text
    assert [row[2][0] for row in data_of(listing)["table"]["rows"]] == [["unreadable"], ["complete"]]
    assert "damaged" in ask(server, "/runs/b").text
    with pytest.warns(UserWarning, match="damaged"):
        assert [run.name for run in isorun.list_runs(store=server.store)] == ["a"]


def test_tags_the_note_and_the_queue_show_as_they_change(server):
    store = Store(str(server.store))
    assert "Queue" not in ask(server, "/").text and 'id="labels"' not in ask(server, "/runs/a").text
    labels.change(store.folder("a"), add=["<wide>"], note=HOSTILE)
    page = ask(server, "/runs/a").text
    assert (
        '"pill tag">&lt;wide&gt;<' in page and str(escape(HOSTILE)) in page.partition('id="labels"')[2][:200]
    )
    for name in ("second", "first"):
        waiter.set_status(write_search(server.store, name), RunStatus.QUEUED, "")
    with Lock(entries.add(store, "first", [], None).lock, "The entry"):
        entries.add(store, "second", [], None)
        queue = ask(server, "/").text.partition('id="queue"')[2].partition("</section>")[0]
    assert re.findall(r'>(\w+)</a> <span class="pill (\w+)"', queue) == [
        ("first", "queued"),
        ("second", "stalled"),
    ]
    assert "isorun queue --start --store" in queue and "is in the queue" in ask(server, "/runs/first").text


def test_a_password_in_a_command_or_a_parameter_is_on_no_page(server):
    password = "made-up-" + "word"
    with closing(LedgerWriter(write_search(server.store, "b").ledger)) as ledger:
        header = ledger.header()
        header.settings = replace(
            header.settings, command=["fit", "--password", password], params={"db_password": [password]}
        )
        ledger.put_header(header)
        ledger.put_trial(TrialRecord(7, {"db_password": password}, Status.SUCCEEDED))
        ledger.commit()
    for path in ("/", "/runs/b", "/runs/b/trials.json", "/compare?run=a&run=b"):
        text = ask(server, path).text
        assert password not in text and "***" in text, path


def test_an_unchanged_page_is_not_sent_again(server):
    for path in ("/", "/runs/a"):
        assert ask(server, path, **{"If-None-Match": ask(server, path).headers["ETag"]}).status == 304


def test_a_long_log_is_served_in_parts(server):
    lines = (f"line {number}\n" for number in range(100_000))
    (server.store / "a/attempts/trial-0/fold-0.1/output.log").write_text("".join(lines))
    end, start = ask(server, "/runs/a/log").text, ask(server, "/runs/a/log?start=0").text
    assert "line 99999<" in end and "line 0\n" not in end and "Earlier" in end
    assert "line 0\n" in start and "line 99999" not in start and "Later" in start


def test_runs_are_compared_by_their_best_or_by_a_named_trial(server):
    write_search(server.store, "b", shift=1)
    response = ask(server, "/compare?run=a&run=b&run=a:8")
    folds = [series["folds"][0] for series in data_of(response)["compared"]]
    assert folds == [[0.01, 0.02, 0.03], [1.01, 1.02, 1.03], [0.015, 0.03, 0.045]]
    assert "1.0200<small> ± 0.0100" in response.text


def test_the_command_listens_on_loopback_and_stops_on_ctrl_c(project):
    process = project.spawn("ui", "--port", 0, "--json", stdout=subprocess.PIPE)
    try:
        port = json.loads(process.stdout.readline())["port"]
        assert [each.laddr for each in psutil.Process(process.pid).net_connections()] == [("127.0.0.1", port)]
        with pytest.raises(isorun.UsageError, match="in use"):
            isorun.ui(port=port)
    finally:
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert (process.returncode, project.lines("err.txt")) == (0, [])


def test_stopping_frees_the_port(server):
    server.stop()
    socket.create_server(("127.0.0.1", server.port)).close()
    assert callable(isorun.ui)
