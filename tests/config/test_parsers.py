"""Sizes, durations, TOML files, log lines and the wire protocol."""

import codecs
import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from isorun.config.toml import read_toml
from isorun.core.protocol import Decoder, encode
from isorun.core.text import plain
from isorun.core.units import format_duration, parse_duration, parse_size
from isorun.errors import UsageError
from isorun.system.log_tail import Lines

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def in_pieces(data, chance):
    cuts = sorted(chance.randint(0, len(data)) for _ in range(4))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


@pytest.mark.parametrize(
    "text", ["1.5G", "1.5 GiB", "1.5gb", "1536M", "1536Mi", "1610612736", "1610612736 bytes"]
)
def test_spellings_of_a_size(text):
    assert parse_size(text) == 1536 << 20


@pytest.mark.parametrize("text", ["5400", "90m", "1.5h", "1h30m", "1 hour, 30 Minutes", "01:30:00", "90 min"])
def test_spellings_of_a_duration(text):
    assert parse_duration(text) == 5400


@pytest.mark.parametrize("text", ["", "-1", "nan", "inf", "1,5", "4X", "1h30", "1:30", "m"])
def test_what_is_neither(text):
    for parse in (parse_size, parse_duration):
        with pytest.raises(ValueError, match="such as"):
            parse(text)


@given(st.integers(0, 10**6), st.sampled_from(range(1, 5)), st.sampled_from(["", "B", "iB"]))
def test_sizes_scale(number, power, suffix):
    assert parse_size(f"{number}{' KMGT'[power]}{suffix}") == number * 1024**power


@given(st.integers(0, 3599))
def test_a_written_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@given(st.text(st.sampled_from("0123456789.e :,kmgtibhsd-")))
def test_any_text_is_a_number_or_a_value_error(text):
    for parse in (parse_size, parse_duration):
        with contextlib.suppress(ValueError):
            assert 0 <= parse(text) < float("inf")


@given(st.lists(JSON, max_size=5), st.binary(max_size=30), st.randoms(use_true_random=False))
def test_messages_survive_any_cut_and_any_garbage_between_them(values, garbage, chance):
    stream = b"".join(encode("m", value=value) + garbage + b"\n" for value in values)
    decoder = Decoder()
    messages = [message for piece in in_pieces(stream, chance) for message in decoder.feed(piece)]
    assert messages == [{"kind": "m", "value": value} for value in values]


def test_an_oversized_or_half_sent_message_is_dropped():
    decoder = Decoder(limit=50)
    stream = encode("big", text="x" * 500) + encode("small") + encode("half")[:-3]
    assert [message for byte in stream for message in decoder.feed(bytes([byte]))] == [{"kind": "small"}]


@given(st.randoms(use_true_random=False))
def test_redraws_collapse_and_chatter_is_hidden_wherever_a_read_ends(chance):
    log = (
        b"I0000 00:00:1.0    26 port.cc:153] oneDNN custom operations are on.\n"
        b"E0000 00:00:1.0    26 cuda_platform.cc:57] failed call to cuInit: UNKNOWN ERROR (303)\n"
        b"=== Source Location Trace: ===\nexternal/xla/cuda_status.cc:50\n\n"
        b"\r\x1b[1m1/2\x1b[0m\b\b\b\r\x1b[1m2/2\x1b[0m \xe2\x94\x81 done\r\n"
        b"W0000 00:00:2.0    26 bfc_allocator.cc:5] Allocator ran out of memory\n"
        b"no newline"
    )
    lines = Lines()
    shown = [line for piece in in_pieces(log, chance) for line in lines.feed(piece)] + lines.finish()
    assert shown == ["2/2 ━ done", log.splitlines()[-2].decode(), "no newline"]


@given(st.text(st.sampled_from("\x1b[]0;m\x07\x9b\r\\Pa\u202e")))
def test_plain_text_has_no_control_character(text):
    assert plain(text).isprintable()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_toml_as_editors_save_it(tmp_path, encoding, newline):
    (tmp_path / "a.toml").write_bytes(
        'data = "данные.csv"\n[params]\nn = 1\n'.replace("\n", newline).encode(encoding)
    )
    assert read_toml(str(tmp_path / "a.toml")) == {"data": "данные.csv", "params": {"n": 1}}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"a = " + b"[" * 5000 + b"]" * 5000, "nested more than 40"),
        (b"a" + b".a" * 100_000 + b" = 1", "nested more than 40"),
        (b"#" * (2 << 20), "larger than 1 MiB"),
        ("a = “x”".encode(), "curly quotes"),
        (b'a = "C:\\data\\x.csv"', "single quotes"),
        (b'\n\na = "caf\xe9"', "line 3"),
        (codecs.BOM_UTF8 + b"timeout = 30m", "text in quotes"),
    ],
    ids=range(7),
)
def test_toml_that_cannot_be_read_says_why(tmp_path, content, words):
    (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(UsageError, match=words):
        read_toml(str(tmp_path / "a.toml"))
