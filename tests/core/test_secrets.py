import pytest

from isorun.core import secrets
from isorun.core.text import plain


@pytest.fixture(autouse=True)
def _nothing_known(monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())
    monkeypatch.setattr(secrets, "_pattern", None)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ({"db": "postgresql://etl:p@s/s:w@db:5432/sales"}, {"db": "postgresql://etl:***@db:5432/sales"}),
        ({"db": "redis://:$abc@host"}, {"db": "redis://:***@host"}),
        ({"repo": "https://abc@git.invalid/a"}, {"repo": "https://***@git.invalid/a"}),
        ({"u": "https://h.invalid/a?v=1&sig=abc&x=2"}, {"u": "https://h.invalid/a?v=1&sig=***&x=2"}),
        ({"dsn": "Server=h;Uid=me;Pwd=abc;"}, {"dsn": "Server=h;Uid=me;Pwd=***;"}),
        ({"db": {"password": 123456, "port": 5432}}, {"db": {"password": "***", "port": 5432}}),
        ({"apiKey": ["a", "b"], "HF_TOKEN": "c"}, {"apiKey": ["***", "***"], "HF_TOKEN": "***"}),
        (["t.py", "--api-key", "a", "--lr", "1"], ["t.py", "--api-key", "***", "--lr", "1"]),
        (["t.py", "--password=a b;c", "db.pwd=x"], ["t.py", "--password=***", "db.pwd=***"]),
        (["sh", "-c", "PGPASSWORD='a b' t --token x -v"], ["sh", "-c", "PGPASSWORD=*** t --token *** -v"]),
        (
            ["curl", "-u", "bob:abc", "jdbc:oracle:thin:bob/abc@db"],
            ["curl", "-u", "bob:***", "jdbc:oracle:thin:bob/***@db"],
        ),
        (['PASSWORD = "abc"', "token = next(words)"], ["PASSWORD = ***", "token = next(words)"]),
        (["-H", "Authorization: Bearer abc"], ["-H", "Authorization: Bearer ***"]),
        (["https://hooks.invalid/services/T0/B0/abcdef"], ["https://hooks.invalid/services/***"]),
    ],
)
def test_secrets_are_masked(given, shown):
    assert secrets.masked(given) == shown == secrets.masked(shown)


@pytest.mark.parametrize(
    "innocent",
    [
        {"max_tokens": 4096, "pad_token": "PAD", "eos_token_id": 50256, "tokenizer": "bert", "token": "<s>"},
        ["python", "-u", "t.py", "docker run -u 1000:1000", {"pooling_token": "average"}],
        {"key": "id", "sort_key": "date", "password_file": "a.txt", "use_auth_token": True, "passes": 3000},
        {"db": "env:DB", "api_key": "env:KEY", "url": "http://host:8080/a?mail=me@x.invalid"},
        {"data": "abfss://box@account.invalid/a", "db": "postgresql://etl@db/sales", "target": "secret"},
        ["t.py", "--api-key", "{api_key}", "--use-token", "--max-tokens", "5", "sh -c 't --token $TOKEN'"],
    ],
)
def test_other_values_stay(innocent):
    assert secrets.masked(innocent) == innocent and not secrets.found_in(innocent)


def test_known_secrets_leave_any_text_but_an_ordinary_word_stays_in_paths(monkeypatch):
    monkeypatch.setenv("DB", "mysql://me:made%2Fup1@db/a")
    secrets.remember({"db": "env:DB", "password": "postgres", "pin_secret": "123456", "token": "a"})
    assert plain("no made/up1 at mysql://me:made%2Fup1@db/a") == "no *** at ***"
    assert plain("a postgres in /home/postgres, 0.123456") == "a *** in /home/postgres, 0.123456"
    assert plain("at ftp://you:unheard@host") == "at ftp://you:***@host"
