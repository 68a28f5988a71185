"""However a program saved a table, it gives one dataset, or a message that names the cause."""

import gzip

import numpy as np
import polars as pl
import pytest
from helpers import warned
from sheets import DIALECTS, HEADER, OPTIONS, ROWS, TEXTS, csv, dated, with_line, workbook

from offbeat import InputError, load_dataset
from offbeat.data import limits
from offbeat.data.tables import delimited, text


@pytest.fixture
def load(tmp_path):
    def run(content, **options):
        (tmp_path / "log.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return load_dataset(tmp_path / "log.csv", **OPTIONS | options)

    return run


def assert_is_the_log(data):
    assert data.observation_names == ("Flow", "Mode", "Temp °C")
    assert data.labels == {"Mode": ("arrêt", "auto")}
    expected = [[row[3], row[4] == "auto", row[2]] for row in ROWS]
    np.testing.assert_array_equal(data.observations, expected)
    np.testing.assert_array_equal(data.actions, [[row[5]] for row in ROWS])
    np.testing.assert_array_equal(data.rewards, [-row[6] for row in ROWS])
    assert data.episode_lengths.tolist() == [3, 3]
    assert data.episode_terminated.tolist() == [True, False]
    assert data.num_transitions == 5


@pytest.mark.parametrize("name", DIALECTS)
def test_every_dialect_gives_the_same_dataset(name, tmp_path):
    assert_is_the_log(load_dataset(DIALECTS[name](tmp_path / "log [1]"), **OPTIONS))


@pytest.mark.parametrize(
    "name", ["CRLF", "CR", "remarks with line breaks", "comments", "empty rows"]
)
def test_where_chunks_are_cut_changes_nothing(name, load, monkeypatch):
    last = 9 if name in ("comments", "empty rows") else 7
    start = TEXTS[name].replace("\r\n", "\n").index("b,22.25")
    for size in range(1, 40, 3):
        monkeypatch.setattr(text, "FIRST_CHUNK", start + size)
        monkeypatch.setattr(text, "CHUNK", size)
        assert_is_the_log(load(TEXTS[name]))
        with pytest.raises(InputError, match=f"row {last}, column 'Flow'"):
            load(TEXTS[name].replace("12345.5", "x"))


@pytest.mark.parametrize(
    "name", ["clean", "CRLF", "decimal commas", "all quoted", "spaces after commas", "units below"]
)
def test_regular_files_take_the_quick_way(name, load, monkeypatch):
    monkeypatch.delattr(delimited._Parser, "_irregular")
    assert_is_the_log(load(TEXTS[name]))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("title", "names are in row 3"),
        ("units below", "Row 2 holds words"),
        ("header again", "header comes again"),
        ("totals", "Row 8 holds totals"),
        ("decimal commas", "decimal comma"),
        ("Windows-1252", "Windows-1252"),
        ("shuffled", "not in time order"),
        ("a row twice", "1 duplicate row with the time and values of another (first at row 4)"),
        ("remarks with line breaks", "not used: see log, p. 2"),
        ("folder", "Not read from the folder: README.md"),
    ],
)
def test_what_was_assumed_is_said(name, words, tmp_path):
    assert warned(load_dataset(DIALECTS[name](tmp_path / "log"), **OPTIONS), words)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (csv().replace("22.25", "ca. 22"), "row 5, column 'Temp °C': 'ca. 22' is not a number"),
        (csv().replace("20.5", "x20.5"), "row 2, column 'Temp °C'"),
        (
            "Title\n\n" + with_line(2, "").replace("22.25", ""),
            "row 8, column 'Temp °C': the value is missing",
        ),
        (csv().replace("22.25", "#DIV/0!"), "row 5, column 'Temp °C': the value is missing"),
        (csv().replace("22.25", "inf"), "row 5, column 'Temp °C': inf is infinite"),
        (csv(number="{} kg".format), "row 2, column 'Temp °C': '20.5 kg' is not a number"),
        (
            csv(";").replace("22.25", "22,25"),
            "row 5, column 'Temp °C': '22,25' does not have the decimal point",
        ),
        (csv().replace("22.25", "22,25"), "row 5 has 9 cells, but the header has 8"),
        (csv()[:-20], "row 7 has 5 cells, but the header has 8: it is cut off"),
        (csv().replace("b,23.5", '"b,23.5'), "row 6 has a quote that is never closed"),
        (csv().replace("true", "maybe"), "row 4, column 'Trip': 'maybe' is no flag"),
        (csv(flag=lambda x: str(2 * x)), "row 4, column 'Trip': '2' is no flag"),
        (
            csv().replace("03-14 00:00:00", "03-32 00:00:00"),
            "row 6, column 'Time': '2026-03-32 00:00:00' is not a time",
        ),
        (csv().replace("23:59:30", "23:59:20"), "row 2 and row 3 have a duplicate time"),
        (dated("%H:%M:%S"), "row 6, column 'Time': the time of day starts again"),
        (csv().replace("Cost", "flow "), "`reward`"),
        (csv().replace("Cost", "Flow"), "columns 4 and 7 are both named"),
        (csv().replace("Flow", "Flux"), "`observations` 'flow' names no column"),
        (csv(rows=[]), "a header, but no rows"),
        (csv().partition("\n")[2], "no row of column names"),
        (gzip.compress(csv().encode())[:-30], "cut off"),
        (csv().encode("utf-16")[:-1], "is not utf-16 text, or is cut off"),
        ('{"Time": 1}\n{"Time": ', "line 2: it is cut off"),
        ('[{"Time": 1}]', "one JSON array"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), "Save it as .xlsx"),
        (b"\x89PNG\r\n", "it is an image"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_tables_are_refused_by_file_row_and_column(load, content, words):
    with pytest.raises(InputError, match=r"log\.csv: ") as error:
        load(content)
    assert words in str(error.value)


AMBIGUOUS = "Time;obs;action\n1;1.250;2\n2;2.500;3\n"
PLAIN = dict.fromkeys(OPTIONS)


# Time is not used, so its decimal comma is too weak a reason to read 1.250 as over a thousand.
@pytest.mark.parametrize("content", [AMBIGUOUS, AMBIGUOUS.replace("\n1;", "\n0,5;")])
def test_ambiguous_numbers_are_refused(load, content):
    with pytest.raises(InputError, match=r"row 2, column 'obs': '1\.250' may have decimals or th"):
        load(content, **PLAIN)


@pytest.mark.parametrize(
    ("content", "decimal", "first"),
    [
        (AMBIGUOUS, "point", 1.25),
        (AMBIGUOUS, "comma", 1250),
        (AMBIGUOUS.replace("\n1;", "\n0.5;"), None, 1.25),
        (AMBIGUOUS.replace(";2\n", ";2,5\n"), None, 1250),
        (AMBIGUOUS.replace(";", ","), None, 1.25),
    ],
)
def test_a_flag_or_another_number_settles_the_decimal_mark(load, content, decimal, first):
    data = load(content, decimal=decimal, **PLAIN)
    assert data.observations[0, 0] == first
    assert warned(data, "'1.250' are read as over a") == (first == 1250 and not decimal)


def test_ambiguous_dates_need_a_flag_unless_the_order_does_not_matter(load):
    content = dated("%d/%m/%Y %H:%M:%S").replace("13/03", "01/03")
    content = content.replace("14/03", "02/03")
    with pytest.raises(
        InputError, match=r"row 6, column 'Time': '02/03/2026 00:00:00' may have the day"
    ):
        load(content)
    assert_is_the_log(load(content, date_order="day-first"))
    assert load(content, date_order="month-first").episode_lengths.tolist() == [3, 1, 2]
    assert load("\n".join(content.splitlines()[:5])).num_steps == 4


def test_date_and_time_in_two_columns(load):
    assert_is_the_log(
        load(
            csv(date=lambda t: f"{t:%d.%m.%Y,%H:%M:%S}").replace("Time", "Day,Hour"),
            time=["Day", "Hour"],
        )
    )


def test_data_above_the_header_needs_a_flag(load):
    below = csv().partition("\n")[2] + csv()
    with pytest.raises(InputError, match="there is data above them"):
        load(below)
    assert_is_the_log(load(below, header_row=7))


@pytest.fixture
def two_sheets(tmp_path):
    return workbook(tmp_path / "two.xlsx", {"Old": [HEADER, ROWS[0]], "New": [HEADER, *ROWS]})


def test_a_sheet_is_chosen_by_name(two_sheets):
    assert_is_the_log(load_dataset(two_sheets, sheet="new", **OPTIONS))


@pytest.mark.parametrize(
    ("sheet", "words"), [(None, "several sheets: 'Old', 'New'"), ("x", "no sheet 'x'")]
)
def test_an_unclear_sheet_is_refused(two_sheets, sheet, words):
    with pytest.raises(InputError, match=words):
        load_dataset(two_sheets, sheet=sheet, **OPTIONS)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ({"sheet": "New"}, "`sheet` does nothing"),
        ({"encoding": "klingon"}, "`encoding` 'klingon'"),
        ({"time": None, "max_gap": 3}, "`max_gap` does nothing"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(load, option, words):
    with pytest.raises(InputError, match=words):
        load(csv(), **option)


@pytest.mark.parametrize(
    ("name", "place"),
    [("a.parquet", "row 5 (position 3)"), ("a.jsonl", "line 4"), ("a.xlsx", "row 7")],
)
def test_rows_are_named_in_every_kind_of_table(tmp_path, name, place):
    rows = [*ROWS[:3], [*ROWS[3][:3], None, *ROWS[3][4:]]]
    pl.DataFrame(rows, HEADER, orient="row").write_parquet(tmp_path / "a.parquet")
    pl.DataFrame(rows, HEADER, orient="row").write_ndjson(tmp_path / "a.jsonl")
    workbook(tmp_path / "a.xlsx", {"Log": [["Title"], [], HEADER, *rows]})
    (tmp_path / "good.csv").write_text(csv())
    with pytest.raises(InputError) as error:
        load_dataset([tmp_path / "good.csv", tmp_path / name], **OPTIONS)
    assert f"{place} of {tmp_path / name}, column 'Flow'" in str(error.value)


def bomb():
    return gzip.compress(b"obs,action\n" + b"0,0\n" * 2_000_000)


OVER_A_LIMIT = {
    "gzip": (bomb, "over the limit of 500 times its size"),
    # Only the last member's size is declared.
    "gzip in two members": (lambda: bomb() + gzip.compress(b"0,0\n"), "500 times its size"),
    "long line": (
        lambda: b"obs,action\n1,2\n" + b"1" * (limits.LONGEST_ROW + (2 << 20)) * 2,
        "a line over the limit",
    ),
    "wide": (lambda: ",".join(f"obs_{i}" for i in range(20_001)), "20,001 values in a row"),
    "deep object": (lambda: '{"a": ' * 30 + "1" + "}" * 30, "nested over the limit"),
    "endless object": (lambda: '{"a": ' * 50_000, "nested over the limit"),
    "deep list": (
        lambda: '{"obs": ' + "[" * 100 + "1" + "]" * 100 + ', "action": 1}',
        "nested over the limit",
    ),
    "image": (
        lambda: f'{{"obs": {np.zeros((32, 32, 3), int).tolist()}, "action": 1}}',
        "holds images",
    ),
}


@pytest.mark.parametrize("name", OVER_A_LIMIT)
def test_text_over_a_limit_is_refused(name, monkeypatch, load):
    monkeypatch.setattr(limits, "ALWAYS_ALLOWED", 1 << 20)
    make, words = OVER_A_LIMIT[name]
    with pytest.raises(InputError, match=words):
        load(make(), **PLAIN)


def test_a_parquet_file_that_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_ALLOWED", 1 << 20)
    pl.LazyFrame().select(obs=pl.zeros(5_000_000), action=0).sink_parquet(tmp_path / "zeros")
    with pytest.raises(InputError, match="times its size"):
        load_dataset(tmp_path / "zeros")


def test_a_large_table_shows_its_progress(load, monkeypatch, capsys):
    monkeypatch.setattr("offbeat.data.tables.files._SHOWN_FROM", 0)
    load(csv(), progress=False)
    assert capsys.readouterr().err == ""
    load(csv())
    assert capsys.readouterr().err.startswith("reading: ")
