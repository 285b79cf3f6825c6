"""Past its first rows a file is read in blocks, in two ways. Both must give what the first rows would."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from isorun_workers.table_reader import ReadOptions
from isorun_workers.table_reader.columns.values import Conventions, Values
from isorun_workers.table_reader.files import text
from isorun_workers.table_reader.files.table import TableError

START = "a,b,c\n" + "1000,2000.5,some longer words to fill the first block\n" * 120
LINES = [
    *["1,2,x", '1,2,"x, y"', '1,"2","a ""b"" c"', " 1 , 2 ,é", ",2,x", ",,x"] * 3,
    *[
        '1,2,"two\nlines"',
        '1, "2,5",x',
        ' "1,5",2,x',
        "",
        ",,",
        "a,b,c",
        "Total,2,",
        ",sum,",
        "1,2",
        "# note",
    ],
    *["Source: a survey", "two words,,", "1,2,x,", "1,2,3,4", '1,2,"open', "1,2,5'3\""],
]


def read(content, wanted=("a",), **options):
    data = content.encode() if isinstance(content, str) else content
    return text.read_text(lambda: io.BytesIO(data), "file", wanted, ReadOptions(**options))


def outcome(content):
    try:
        table = read(content)
    except TableError as error:
        return str(error)
    return [column.to_pylist() for column in table.columns.values()], table.lines.tolist(), table.notes


@settings(max_examples=80)
@given(
    st.lists(st.sampled_from(LINES), max_size=12), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 60)
)
@pytest.mark.slow
def test_blocks_read_as_single_rows_do(lines, end, size):
    content = (START + "\n".join(lines)).replace("\n", end)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK", size)
        in_blocks = outcome(content)
        patch.setattr(text, "_split_plain", lambda *_: None)
        assert in_blocks == outcome(content)


@pytest.mark.parametrize(
    ("last", "expected"), [("NA", np.nan), ("", np.nan), ("inf", np.nan), ("$7", 7), ('"1,234.5"', 1234.5)]
)
def test_a_late_cell_in_another_form(last, expected):
    numbers = Values(read(f"{START}1,{last},x\n"), Conventions()).numbers("b", "")
    np.testing.assert_array_equal(numbers[-2:], [2000.5, expected])


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", ["Москва"]),
        ("cp1251", ["да", "нет"]),
        ("shift_jis", ["東京", "大阪"]),
        ("gbk", ["北京", "上海"]),
        ("utf-8", ["é"]),
        *(("cp1252", [word]) for word in ("5 €", "20°C", "m²", "España", "café", "it’s", "½")),
        ("cp1250", ["Łódź", "Kraków", "Gdańsk", "Wrocław"]),
        ("cp1250", ["Plzeň", "Děčín", "Třebíč"]),
        ("cp1253", ["Αθήνα", "Θεσσαλονίκη"]),
        ("cp1254", ["İstanbul", "Şanlıurfa", "Muğla"]),
        ("cp1257", ["Šiauliai", "Panevėžys", "Klaipėda"]),
        ("cp1255", ["ירושלים", "חיפה"]),
        ("cp1256", ["القاهرة", "الرياض"]),
        ("cp874", ["กรุงเทพ", "เชียงใหม่"]),
        ("big5", ["臺北", "高雄", "新竹"]),
    ],
)
@pytest.mark.parametrize("plain_rows", [0, 3000])
def test_the_encoding_is_found_wherever_it_first_shows(encoding, words, plain_rows):
    content = (
        "amount,place\n"
        + "1,plain text that says nothing\n" * plain_rows
        + "".join(f"2,{w}\n" for w in words)
    )
    assert read(content.encode(encoding)).columns["place"][-len(words) :].to_pylist() == words


@pytest.mark.parametrize(
    ("encoding", "words"), [("cp1252", ["café"]), ("cp1250", ["Plzeň"]), ("cp1251", ["Так", "Ні"])]
)
def test_a_named_encoding_holds_for_words_that_resemble_utf8(encoding, words):
    content = "\n".join(["a", *words, ""]).encode(encoding)
    assert read(content, encoding=encoding).columns["a"].to_pylist() == words


def test_a_byte_that_the_encoding_lacks_is_refused():
    with pytest.raises(TableError, match="line 50002: the byte 0xe9 is not UTF-8"):
        read(("a\n" + "Москва\n" * 50_000).encode() + b"\xe9t\n")


def test_a_late_fault_names_its_line():
    with pytest.raises(TableError, match="line 123: this row has 4 cells"):
        read(START + "1,2,x\n1,2,3,4\n")
    with pytest.raises(TableError, match="line 122: there is a NUL"):
        read(START + "1,2,\0\n")
