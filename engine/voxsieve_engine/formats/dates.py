"""Dates and times, as people, spreadsheets and taggers write them. Errors are ValueError."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from typing import Literal

DateOrder = Literal["dmy", "mdy"]

_YEAR_LAST = re.compile(r"(?<![\d./:-])(\d{1,2})[./ -] ?(\d{1,2})[./ -] ?\d{4}(?!\d)")
# dateutil reads GMT+1 as POSIX does, which is the opposite of what people mean.
_ZONE_NAME_BEFORE_OFFSET = re.compile(r"(?:UTC|GMT)\s*(?=[+-]\d)", re.IGNORECASE)
# A field that the text lacks takes its value from the default, so two defaults reveal it.
_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 2)
_UNSET_CLOCK_DATES = {(1904, 1, 1), (1970, 1, 1)}  # The epochs of MP4 and of Unix.


def infer_date_order(texts: Iterable[str]) -> DateOrder | None:
    """The order that a day above 12 reveals. None if no date in `texts` does, or if they disagree."""
    matches = [match for text in texts if (match := _YEAR_LAST.search(text))]
    is_day_first, is_month_first = (any(int(match[group]) > 12 for match in matches) for group in (1, 2))
    return None if is_day_first == is_month_first else "dmy" if is_day_first else "mdy"


def parse_date(text: str, subject: str, order: DateOrder | None = None) -> datetime:
    """In UTC, unless `text` has an offset. `order` applies to dates such as 01/02/2030."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = _parse_free_form(text, f"the {subject} {text[:60]!r}", order)
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _parse_free_form(text: str, description: str, order: DateOrder | None) -> datetime:
    from dateutil import parser  # Most manifests have only ISO dates, or none.

    is_day_first = False
    if match := _YEAR_LAST.search(text):
        first, second = int(match[1]), int(match[2])
        if not order and first != second and max(first, second) <= 12:
            raise ValueError(
                f"{description} may have the day or the month first; write YYYY-MM-DD, or give --date-order"
            )
        is_day_first = order == "dmy" if order else first > 12
        if (second if is_day_first else first) > 12:
            raise ValueError(f"{description} has no month {second if is_day_first else first}")
    elif re.fullmatch(r"\d{5}([.,]\d+)?", text):
        raise ValueError(f"{description} may be a spreadsheet's day count; format the column as a date, and save again")
    with suppress(ValueError, OverflowError):
        cleaned = _ZONE_NAME_BEFORE_OFFSET.sub("", text)
        time, other = (
            parser.parse(cleaned, default=day, dayfirst=is_day_first, tzinfos=_get_zone) for day in _DEFAULTS
        )
        if time == other and f"{time.year:04}" in text:
            return time
    raise ValueError(
        f"{description} is not a full date such as 2030-01-31 or 31 Jan 2030 17:00+01:00, "
        "with four digits for the year and an offset for any zone but UTC"
    )


def _get_zone(name: str | None, offset_seconds: int | None) -> timezone:
    if name and offset_seconds is None:
        raise ValueError(f"the zone {name} is ambiguous")
    return timezone(timedelta(seconds=offset_seconds or 0))


def parse_tag_date(tags: Mapping[str, str]) -> datetime | None:
    """`date` is the recording's. `creation_time` may be that of a later copy, so it never replaces a bad `date`."""
    if not (text := (tags.get("date") or tags.get("creation_time", "")).strip()):
        return None
    time = parse_date(re.sub(r"^(\d{4}):(\d\d):", r"\1-\2-", text), "date tag")  # Broadcast WAV allows colons.
    return None if (time.year, time.month, time.day) in _UNSET_CLOCK_DATES else time
