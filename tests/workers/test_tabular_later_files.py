"""A later file that says the same gives the same inputs. One that is ambiguous or other is refused."""

import numpy as np
import pandas as pd
import pytest
from isorun_workers.table_reader import TableError
from isorun_workers.tabular_lib.dataset import read_dataset
from isorun_workers.tabular_lib.preprocessing import Preprocessing
from isorun_workers.tabular_lib.settings import Settings

N = 60
RATES = [f"{5 + n * 0.3:.1f}" for n in range(N)]
PERCENT = [f"{rate}%" for rate in RATES]
HOURS = [f"2024-03-{n % 28 + 1:02} {n % 24:02}:30" for n in range(N)]
BERLIN = [f"{hour}+01:00" for hour in HOURS]
BORN = [f"{1940 + n}-01-31" for n in range(N)]
CLOCK = [f"{n % 24:02}:{n:02}" for n in range(N)]
KILOS = [f"{50 + n} kg" for n in range(N)]
MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct"]


@pytest.fixture
def train(tmp_path):
    """Trains on the column c. The result encodes other cells of c, or a whole file."""

    def fit(cells, **params):
        other = np.random.default_rng(0).uniform(100, 200, N).round(3)
        frame = pd.DataFrame(
            {"c": np.resize(cells, N), "z": other, "target": np.where(other % 2 < 1, "a", "b")}
        )
        frame.to_csv(tmp_path / "t.csv", index=False)
        dataset = read_dataset(tmp_path / "t.csv", Settings.read(params))
        Preprocessing.fit(dataset, dataset.rows).save(tmp_path)
        saved = Preprocessing.load(tmp_path)

        def encode(later):
            text = (
                later if isinstance(later, str) else pd.DataFrame({"c": later, "z": 150}).to_csv(index=False)
            )
            (tmp_path / "new.csv").write_text(text)
            return saved.encode(saved.read(saved.open(tmp_path / "new.csv")))

        return encode

    return fit


@pytest.mark.parametrize(
    ("trained", "same", "other"),
    [
        (PERCENT, ["6.5%", "22.5%"], ["6.5", "22.5"]),
        (PERCENT, ["6.5%", "22.5%"], ["0.065", "0.225"]),
        (RATES, ["6.5", "22.5"], ["6.5%", "22.5%"]),
        ([f"${rate}" for rate in RATES], ["$6.5"], ["6.5 USD"]),
        ([f"${rate}" for rate in RATES], ["$6.5"], ["6.5"]),
        (KILOS, ["60 kg"], ["60000 g"]),
        (KILOS, ["60 kg"], ["60"]),
        ([f"{n + 1},000+" for n in range(N)], ["10,000+"], ["10k"]),
        (["True", "False"], ["True", "False"], ["1", "0"]),
        (["True", "False"], ["True", "False"], ["t", "f"]),
        (["1", "0"], ["1", "0", ""], ["TRUE", "false", ""]),
        (["02134", "07030"], ["02134", "07030"], ["2134", "7030.0"]),
        (["São Paulo", "Rio"], ["São Paulo"], ["sao_paulo"]),
        (CLOCK, ["21:07", "00:07"], ["9:07 PM", "12:07 am"]),
        (["São Paulo", "Città", "Rio"], ["São Paulo", "Città", "Rio"], ["SÃ£o Paulo", "CittÃ\xa0", "Rio"]),
        (BORN, ["1950-01-31"], ["19500131"]),
        (CLOCK, ["18:00:00"], ["18.00.00"]),
        ([cell.replace(":", "") for cell in CLOCK], ["0307", "2107"], ["307", "21:07"]),
        (BERLIN, ["2024-03-05 10:30+01:00"], ["2024-03-05T09:30:00Z"]),
        (HOURS, ["2024-03-05 10:30"], ["2024-03-05T10:30:00Z"]),
        (BORN, ["1950-01-31", "1990-01-31"], ["31/01/50", "31/01/90"]),
    ],
)
def test_the_same_in_another_way(train, trained, same, other):
    encode = train(trained, decimal="point")
    np.testing.assert_allclose(encode(other), encode(same), atol=1e-6)
    assert len(np.unique(encode(same), axis=0)) == len(same)


@pytest.mark.parametrize(
    ("trained", "later", "cause"),
    [
        ([f"{n * 1.5 + 0.3}%" for n in range(N)], ["0.65"], "'0.65'.*numbers with %"),
        ([f"${rate}" for rate in RATES], ["€6.5"], r"'€6.5'.*numbers with \$"),
        (KILOS, ["60 cm"], "'60 cm'.*amounts in kg"),
        (KILOS, ["60000"], "'60000'.*amounts in kg"),
        (CLOCK, ["7"], "'7', which is not a time"),
        (BERLIN, ["2024-03-05 10:30"], r"a zone, such as \+01:00"),
        (HOURS, ["2024-03-05 10:30-05:00"], "times with no zone"),
        (HOURS, ["1970-01-01", "1970-01-02", "1970-01-03"], "ran from 2024-02-29 to 2024-03-29"),
        (RATES, ["6500", "7500"], "'6500', but in training it ran from about 4.9 to 23"),
        (RATES, ["0.1", "0.2", "0.15"], "as far off: 3 of 3"),
        (RATES, [*RATES[:20], "-999", "-999", "-999"], "'-999'.*leave those cells empty"),
        (RATES, "c,z\n150,6\n160,7\n", "'c' and 'z' seem to be swapped"),
        (RATES, [""] * 5, "'c' is empty in all 5 rows"),
        (["M", "F"], ["NA"] * 5, "'c' is empty in all 5 rows"),
        (["M", "F"], ["male"], "'male', but in training it held 'F', 'M'"),
        ([f"State {a}" for a in "ABCDEFGHIJKL"], ["AL", "CA"], "'AL', 'CA', but"),
        (["yes", "no"], ["1", "2"], "'1', '2', but"),
        (["red", "blue", "green"], ["rot", "blau"], "-p unchecked=NAME"),
    ],
)
def test_what_is_ambiguous_or_of_another_kind_is_refused(train, trained, later, cause):
    with pytest.raises(TableError, match=cause):
        train(trained)(later)


@pytest.mark.parametrize(
    ("trained", "later"),
    [
        (RATES, [*RATES, "1e9", "-999"]),
        (RATES, ["40", "50", "60"]),
        (RATES, ["200"]),
        (RATES, ["", ""]),
        (RATES, [""] * 9 + ["7"]),
        (["1.5", "", "2.5"], [""] * 9),
        (RATES, ["0", "", "0"]),
        (HOURS, ["2034-01-01", "2034-01-02", "2034-01-03"]),
        (["north", "south"], ["west", "west", "west"]),
        (["north", "south"], ["west", "east", "north", "south"]),
        ([f"State {a}" for a in "ABCDEFGHIJKL"], [f"State {a}" for a in "MNOPQRST"]),
        (MONTHS, ["Nov", "Dec"]),
        (["S-1", "S-2"], ["S-3", "S-4", "S-5"]),
    ],
)
def test_drift_and_a_few_odd_values_pass(train, trained, later):
    assert len(train(trained)(later)) == len(later)


def test_the_user_may_turn_off_the_check_of_a_column(train):
    assert len(train(RATES, unchecked="c")(["6500", "7500"])) == 2


def test_categories_that_training_told_apart_are_not_respelt(train):
    assert not train(["07", "7", "A+", "A-"])(["007", "A", "7", "07"])[:2, :4].any()


def test_na_stays_what_it_was_in_training(train):
    assert train(["EU", "NA", "AS", ""])(["NA", ""]).argmax(axis=1).tolist() == [3, 0]
    assert train(["EU", "AF", "AS", ""])(["NA", "EU", "AS"])[0].argmax() == 0


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("c,z\nShell,150\nTotal,150\n", 2),
        ("c,z\nShell,150\n,\nShell,151\n", 3),
        ("c,z\nShell,150\n,\n", 2),
        ("c,z\n-,-\nShell,150\n", 2),
        ("c,z\nShell,150\n\nBig Oil,\n", 2),
        ("c,z\n\nShell,150\n\n", 1),
        ("c,z\nShell,150\nShell,150\n,\nSum,300\n", 2),
    ],
)
def test_each_row_gets_a_prediction(train, text, rows):
    assert len(train(["Shell", "Total", "Big Oil"])(text)) == rows
