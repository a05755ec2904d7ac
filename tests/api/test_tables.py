import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stickbreak as sb
from stickbreak.io.export import write_table

CLEAN = "name,length,mass\nann,1.5,3750\nbob,,4200\ncy,-12.25,1000\n"
EXPECTED = {"name": ["ann", "bob", "cy"], "length": [1.5, None, -12.25], "mass": [3750, 4200, 1000]}


def cells(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def run(content, name="table.csv", **options):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return cells(sb.read_table(folder / name, **options))

    return run


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("3750", "3.750"),
        CLEAN.replace("3750", '"3,750"').replace("-", "\N{MINUS SIGN}"),
        "Survey of 2024\nExported by hand, in May\n\n" + CLEAN,
        "Survey,,\n,,\n" + CLEAN + ",,\n,,\n",
        "\n" + CLEAN.replace("\n", "\n\n  \n"),
        CLEAN.replace(",,", ",N/A,").replace("\n", ",\n"),
    ],
)
def test_ways_of_saving_give_the_clean_table(read, text):
    assert read(text) == EXPECTED


def test_other_formats(read):
    frame, book, parquet = pd.DataFrame(EXPECTED), io.BytesIO(), io.BytesIO()
    frame.to_excel(book, index=False, startrow=2, startcol=1)
    frame.to_parquet(parquet)
    assert read(book.getvalue(), "t.xlsx") == read(parquet.getvalue(), "t.parquet") == EXPECTED
    assert (
        read(gzip.compress(CLEAN.encode()), "t.csv.gz") == read(CLEAN.encode("utf-16"), encoding="utf-16") == EXPECTED
    )


def test_no_header(read):
    assert list(read(CLEAN.split("\n", 1)[1]).values()) == list(EXPECTED.values())
    assert read("9.172\n9.35\n") == {"column1": [9.172, 9.35]}


def test_one_column_with_decimal_commas(read):
    assert read("velocity\n9,172\n9,35\n10\n") == {"velocity": [9.172, 9.35, 10]}


def test_a_bad_first_value_is_not_taken_for_the_header(read):
    assert read("Survey\nspeed\n#DIV/0!\n1.5\n  \n2.5\n") == {"speed": ["#DIV/0!", "1.5", "2.5"]}


def test_an_empty_column(read):
    assert read("a,b\n1,\n2,\n") == {"a": [1, 2], "b": [None, None]}


def test_a_row_of_empty_cells_keeps_its_place_and_codes_keep_their_zeros(read):
    assert read("a,b\n007,2\n,\n3,4\n") == {"a": ["007", None, "3"], "b": [2, None, 4]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a;b\n1,234;2\n5,678;3\n", "'1,234' could mark decimals or thousands"),
        ("9,172\n9,35\n", "could be two columns"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells"),
        ("a,b\nmm,g\n1,2\n3,4\n", "both look like headers"),
        ("0,1\n2.5,3.1\n4.2,0.3\n", "could be a header or data"),
        ("a,a\n1,2\n", "two columns are named 'a'"),
        ("n,x\na,1\nb,2\nTotal,3\n", "summary rather than data"),
        ("größe\n1\n".encode("latin-1"), "--encoding"),
    ],
)
def test_unclear_files_get_a_message(read, content, message):
    with pytest.raises(sb.InputError, match=message):
        read(content)


@given(st.lists(st.floats(-1e12, 1e12), min_size=3, max_size=8), st.sampled_from([(",", "."), (";", ","), ("\t", ".")]))
def test_numbers_survive_a_round_trip(read, numbers, marks):
    frame = pd.DataFrame({"a": numbers, "b": np.arange(len(numbers)) + 0.5})
    assert read(frame.to_csv(index=False, sep=marks[0], decimal=marks[1])) == cells(frame)


def test_exported_text_stays_text(tmp_path):
    frame = pd.DataFrame({"=1+1": ["=1+1", "@x", "-3", "+cmd"], "x": [-1.5, 0, 1, 2]})
    write_table(frame, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().split() == ["'=1+1,x", "'=1+1,-1.5", "'@x,0.0", "-3,1.0", "'+cmd,2.0"]
    write_table(frame, tmp_path / "t.xlsx")
    column = openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in column[:2]] == [("=1+1", "s")] * 2


def test_a_semicolon_in_every_text_is_not_the_delimiter(tmp_path):
    table = pd.DataFrame({"id": range(6), "text": ["oak, pine; iron and zinc"] * 5 + ["oak; iron and gold"]})
    table.to_csv(tmp_path / "texts.csv", index=False)
    assert sb.read_table(tmp_path / "texts.csv").to_dict("list") == table.to_dict("list")
