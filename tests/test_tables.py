import csv
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from evenhand import EvenhandError
from evenhand.data.cells import texts
from evenhand.data.numbers import in_plain_notation, is_numeric, to_floats
from evenhand.data.reading import read_data
from evenhand.data.writing import write_table

CLEAN = 'id,text,label\n007,"café, très bon",NA\n7,"two\nlines",\n1e3,None,null\n'
CELLS = {
    "id": ["007", "7", "1e3"],
    "text": ["café, très bon", "two\nlines", "None"],
    "label": ["NA", "", "null"],
}
SEMICOLONS = 'id;text;label\n007;café, très bon;NA\n7;"two\nlines";\n1e3;None;null\n'


def cells(path, **options):
    table = read_data(path, **options).table
    return {name: texts(table[name]) for name in table.column_names}


@pytest.mark.parametrize("expected", [(), ("id", "label")])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((CLEAN, encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        (SEMICOLONS, "utf-8"),
        (SEMICOLONS.replace(";", "\t"), "utf-16"),
        (f"sep=;\n{SEMICOLONS}", "utf-8"),
        (f"Survey of March\n\n{CLEAN},,\n\n", "utf-8"),
        (f"Survey of March,,\n,,\n{CLEAN}", "utf-8"),
        (CLEAN.replace("id,text,label", " id , text,label ,"), "utf-8"),
        (CLEAN.replace('lines",', 'lines"'), "utf-8"),
        (CLEAN.replace("\n", "\r").replace("two\r", "two\n"), "utf-8"),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, text, encoding, expected):
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert cells(tmp_path / "a.csv", expected=expected) == CELLS


def test_one_column_of_unquoted_texts(tmp_path):
    (tmp_path / "a.csv").write_text("text\nwell, yes\nno, never\n")
    assert cells(tmp_path / "a.csv", expected=["text"]) == {"text": ["well, yes", "no, never"]}


def test_a_header_with_a_blank_above_the_row_numbers(tmp_path):
    (tmp_path / "a.csv").write_text(",age\n0,31\n1,45\n")
    assert cells(tmp_path / "a.csv") == {"unnamed": ["0", "1"], "age": ["31", "45"]}


def test_tab_separated_text_may_hold_bare_quotes(tmp_path):
    (tmp_path / "a.tsv").write_text('id\ttext\n1\t"Yes" she said\n2\tno\n')
    assert cells(tmp_path / "a.tsv")["text"] == ['"Yes" she said', "no"]


def test_an_unclear_encoding_names_the_option(tmp_path):
    (tmp_path / "a.csv").write_text("id,text\n1,привет как дела\n2,очень хорошо\n", "cp1251")
    with pytest.raises(EvenhandError, match="--encoding"):
        cells(tmp_path / "a.csv")
    assert cells(tmp_path / "a.csv", encoding="cp1251")["text"][1] == "очень хорошо"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", 'id,text\n1,a\n2,"open\n3,c\n', "line 3 has an unclosed"),
        ("a.csv", "id,text\n1,a\n2,b,c\n3,d\n", "Line 3 has 3 cells"),
        ("a.csv", "id,text,label\n1,a,x\n2,cut\nin two,y\n", "Line 3 has 2 cells"),
        ("a.csv", "id,text,label\n1,a,\n2,well, no,\n3,c,\n", "Line 3 has 4 cells"),
        ("a.csv", "id,id\n1,2\n", "More than one column is called 'id'"),
        ("a.csv", "id,text\n", "no rows"),
        ("a.csv", "", "no rows"),
        ("a.jsonl", '{"id": 1}\n{"id": \n', "line 3"),
        ("a.json", "[1, 2]", "list of records"),
        ("a.parquet", "text", "Cannot read"),
        ("a.xlsx", "text", "not an xlsx"),
        ("a.docx", "text", "ending in"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(EvenhandError, match=message):
        cells(tmp_path / name, expected=["id"])


def test_a_workbook_with_a_cover_sheet_a_title_and_typed_cells(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        book.add_worksheet("About").write_column(0, 0, ["notes"] * 9)
        sheet = book.add_worksheet("Data")
        for row, values in enumerate([["Title"], [], ["ID", "Label"], [12, 1], ["007", 2.5]]):
            sheet.write_row(row, 1, values)
    found = cells(tmp_path / "a.xlsx", expected=["id", "label"])
    assert found == {"ID": ["12", "007"], "Label": ["1", "2.5"]}


def test_json_and_frames_keep_ids_as_they_were_written(tmp_path):
    records = [{"id": 2**70, "label": 1}, {"id": "b", "label": None}]
    (tmp_path / "a.json").write_text(json.dumps(records))
    expected = {"id": [str(2**70), "b"], "label": ["1", ""]}
    assert cells(tmp_path / "a.json") == cells(pd.DataFrame(records)) == expected


cell = st.text(st.sampled_from("ab1 ,;\t\r\n\"'=+-@é第"), max_size=8)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx"])
@given(values=st.lists(cell, min_size=1, max_size=5))
def test_what_is_written_reads_back(tmp_path_factory, suffix, values):
    path = tmp_path_factory.getbasetemp() / f"round-trip{suffix}"
    columns = {"id": [f"-n{n}" for n in range(len(values))], "text": values}
    write_table(pa.table(columns), path)
    assert cells(path, expected=["id", "text"]) == columns


def test_formulas_stay_text(tmp_path):
    values = ["=1+1", "@SUM(A1)", "+a", "-2+3", "-1.5", "+"]
    write_table(pa.table({"=x": values}), tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        written = [row[0] for row in csv.reader(file)]
    assert written == ["'=x", "'=1+1", "'@SUM(A1)", "'+a", "'-2+3", "-1.5", "+"]
    write_table(pa.table({"x": values}), tmp_path / "a.xlsx")
    assert cells(tmp_path / "a.xlsx") == {"x": values}


def numbers(**columns):
    table = pa.table(columns)
    assert is_numeric(table["x"])
    return to_floats(in_plain_notation(table, list(columns))["x"])


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"x": ["1.5", " -2 ", "1e3", "", "NA", "?"]}, [1.5, -2, 1000, np.nan, np.nan, np.nan]),
        ({"x": ["1,5", "1.234,5", "1.234"]}, [1.5, 1234.5, 1234]),
        ({"x": ["1,234", "1,234,567", "$5.50", "7 000"]}, [1234, 1234567, 5.5, 7000]),
        ({"x": ["1,234"], "y": ["0,5"]}, [1.234]),
        ({"x": ["12 kg", "", "1,5 kg"]}, [12, np.nan, 1.5]),
        ({"x": ["02/01/1970", "13/01/1970 12:00"]}, [1, 12.5]),
        ({"x": ["2/1/1970", "1/13/1970"]}, [31, 12]),
        ({"x": ["2 Jan 1970", None]}, [1, np.nan]),
        ({"x": ["1.234", "2.345"]}, [1.234, 2.345]),
        ({"x": ["1970-01-02", "1970-01-01 12:00", None]}, [1, 0.5, np.nan]),
    ],
)
def test_numbers_as_people_write_them(columns, expected):
    np.testing.assert_array_equal(numbers(**columns), expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,234", "12"], "'1,234' in row 1 could have"),
        (["01/02/2024", "03/04/2024"], "order of day and month"),
        (["1.5", "2,5"], "mixes decimal marks"),
        ([*map(str, range(30)), "thirty"], "'thirty' in row 31 is not one"),
    ],
)
def test_ambiguous_numbers_are_named(values, message):
    with pytest.raises(EvenhandError, match=message):
        numbers(x=values)


def test_a_few_numerals_among_words_are_categories():
    assert not is_numeric(pa.chunked_array([["1", "2", "3"] * 9 + ["4+"]]))
