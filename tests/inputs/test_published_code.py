"""Which of the user's files are published with a worker."""

import gzip
import os
from contextlib import nullcontext

import pytest

from isorun.errors import UsageError
from isorun.inputs.published_code import copy_code, place_of, refuse_left_out

WORKER = """
import features
def connect():
    import warehouse
def train(job):
    import local_settings
    from nets import Net
    connect()
def load(train=False):
    import pickle, lazy
def predict(model_dir, data):
    load()
if __name__ == "__main__":
    connect()
"""
MODULES = {
    "train.py": WORKER,
    "features.py": 'KEY = "credentials.json"',
    "warehouse.py": "import drivers\ndef connect(): pass",
    "drivers.py": "",
    "local_settings.py": 'PASSWORD = "made-up"',
    "nets.py": "import layers\nclass Net: pass",
    "layers.py": "",
    "lazy.py": "",
    "seen_at_run_time.py": "",
}
ALWAYS = {"train.py", "features.py", "lazy.py", "seen_at_run_time.py"}


def published(tmp_path, model=b"", changes=None, included=()):
    for name, text in {**MODULES, "credentials.json": "made-up", **(changes or {})}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "features.py").chmod(0o600)
    (tmp_path / "out/model").mkdir(parents=True)
    (tmp_path / "out/model/m").write_bytes(model)
    files = {name: str(tmp_path / name) for name in MODULES}
    copy_code(tmp_path / "out/worker", files, {}, None, "train", included)
    assert (tmp_path / "out/worker/features.py").stat().st_mode & 0o777 == 0o600
    return set(os.listdir(tmp_path / "out/worker"))


@pytest.mark.parametrize(
    ("options", "more"),
    [
        ({}, set()),
        ({"model": b"\x80\x04\x8c\x04nets\x8c\x03Net"}, {"nets.py", "layers.py"}),
        ({"model": gzip.compress(b"", mtime=0)}, {"nets.py", "layers.py", "warehouse.py", "drivers.py"}),
        ({"included": ["local_settings.py"]}, {"local_settings.py"}),
        ({"changes": {"lazy.py": "import importlib\nimportlib.import_module(NAME)"}}, set(MODULES)),
    ],
)
def test_only_what_prediction_may_need_is_published(tmp_path, options, more):
    assert published(tmp_path, **options) == ALWAYS | more


def test_an_included_file_keeps_its_place_beside_an_imported_module():
    imported = {"text.words": "/lib/text/words.py"}
    places = [
        place_of(path, "/project", imported) for path in ("/lib/text/v.txt", "/project/a", "/lib", "/b")
    ]
    assert places == ["text/v.txt", "a", None, None]


@pytest.mark.parametrize(
    ("code", "needed"),
    [
        ('WORDS = (HERE / "text" / "v.txt").read_text()', True),
        ('V = os.path.join(os.path.dirname(__file__), "text/v.txt")\ndef predict(m, d): open(V)', True),
        (
            'V = HERE / "text/v.txt"\ndef train(job): open(V)\ndef predict(m, d): open(m / "text/v.txt")',
            False,
        ),
        ('def load(p=HERE / "text/v.txt"): p or HERE / "text/v.txt"\ndef predict(m, d): load(d)', False),
        ('sys.path.append(HERE / "text")', False),
    ],
)
def test_a_file_that_prediction_is_sure_to_open_must_be_included(tmp_path, code, needed):
    (tmp_path / "text").mkdir()
    (tmp_path / "text/v.txt").touch()
    (worker := tmp_path / "w.py").write_text(f"HERE = Path(__file__).parent\n{code}")
    copy_code(folder := tmp_path / "out/worker", {"w.py": str(worker)}, {})
    with pytest.raises(UsageError, match=r"text/v\.txt.*include") if needed else nullcontext():
        refuse_left_out(folder, [str(worker)])
    copy_code(folder, {"w.py": str(worker), "text": str(tmp_path / "text")}, {})
    refuse_left_out(folder, [str(worker)])


def test_a_secret_in_published_code_is_masked_unless_prediction_uses_it(tmp_path):
    worker = "import db\ndef train(job): db.connect()\ndef predict(m, d): return db.API_KEY"
    module = 'DB_PASSWORD = "made-up-1"\nURL = "pg://me:made-up-2@db"\nAPI_KEY = "made-up-3"\n'
    module += "def connect(): return DB_PASSWORD, URL\n"
    for name, text in {"w.py": worker, "db.py": module}.items():
        (tmp_path / name).write_text(text)
    files = {name: str(tmp_path / name) for name in ("w.py", "db.py")}
    copy_code(folder := tmp_path / "out/worker", files, {}, None, "train")
    assert (folder / "db.py").read_text() == module.replace("made-up-1", "***").replace("made-up-2", "***")
    assert (tmp_path / "db.py").read_text() == module
