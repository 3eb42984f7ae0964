import pytest

from voxsieve_engine.formats.dates import infer_date_order, parse_date, parse_tag_date


@pytest.mark.parametrize(
    ("text", "order", "expected"),
    [
        *((text, None, "2024-03-01T00:00:00+00:00") for text in ["2024-03-01", "20240301", "2024/3/1", "1-Mar-2024"]),
        ("2024.03.01", "dmy", "2024-03-01T00:00:00+00:00"),
        ("01.03.2024", "dmy", "2024-03-01T00:00:00+00:00"),
        ("3/1/2024 3:05 PM", "mdy", "2024-03-01T15:05:00+00:00"),
        ("13/03/2024 17:00 UTC", None, "2024-03-13T17:00:00+00:00"),
        ("Friday, March 1st, 2024 17:00 GMT+1", None, "2024-03-01T17:00:00+01:00"),
        ("3/3/2024", None, "2024-03-03T00:00:00+00:00"),
    ],
)
def test_a_date_is_read_as_written(text, order, expected):
    assert parse_date(text, "date", order).isoformat() == expected


@pytest.mark.parametrize(
    ("text", "order", "cause"),
    [
        ("01/02/2024", None, "day or the month first"),
        ("13/02/2024", "mdy", "no month 13"),
        ("45352", None, "day count"),
        *((text, None, "not a full date") for text in ["2024", "March 2024", "1/2/24", "1-Mar-24", "17:00", "soon"]),
        *((text, "dmy", "not a full date") for text in ["30/02/2024", "2024-03-01 17:00 CST", "2024-13-01"]),
    ],
)
def test_an_ambiguous_date_is_refused(text, order, cause):
    with pytest.raises(ValueError, match=cause):
        parse_date(text, "date", order)


def test_a_day_above_12_settles_the_order_unless_another_contradicts_it():
    columns = [["1/2/2024", "13/2/2024"], ["2/13/2024", "2024-13-01"], ["13/2/2024", "2/13/2024"], ["1/2/2024"]]
    assert list(map(infer_date_order, columns)) == ["dmy", "mdy", None, None]


def test_an_unset_clock_is_no_date():
    assert parse_tag_date({"creation_time": "1970-01-01T00:00:00.000000Z"}) is None
    assert parse_tag_date({"date": "2019:03:04", "creation_time": "12:00:00"}).isoformat()[:10] == "2019-03-04"
