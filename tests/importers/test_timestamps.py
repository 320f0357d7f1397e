import pytest

from modeltap.importers.errors import BadRowError
from modeltap.importers.timestamps import parse_time
from modeltap.records.errors import InputError

EPOCH_SECONDS = 1781447400  # 2026-06-14T14:30:00Z


@pytest.mark.parametrize(
    "value",
    [
        *(
            EPOCH_SECONDS,
            float(EPOCH_SECONDS),
            EPOCH_SECONDS * 10**3,
            EPOCH_SECONDS * 10**6,
            str(EPOCH_SECONDS * 10**9),
        ),
        *("1781447400,0", "1.7814474e+18", "20260614143000"),
        *("2026-06-14T14:30:00Z", " 2026-06-14 14:30 ", "2026-06-14 14:30:00,000"),
        *("2026-06-14 16:30:00+02", "2026-06-14T14:30:00.000000000Z", "2026/6/14 14:30"),
        *("2026-06-14 14:30:00 UTC", "2026-06-14 16:30:00 +0200 CEST"),
        "2026-06-14T16:30:00+02:00[Europe/Oslo]",
        *("Sun, 14 Jun 2026 10:30:00 EDT", "Sun, 14 Jun 2026 14:30:00 -0000"),
        "Sun Jun 14 2026 16:30:00 GMT+0200 (Central European Summer Time)",
        *("14/Jun/2026:14:30:00 +0000", "June 14, 2026 2:30 PM"),
        *("14.06.2026 14:30", "6/14/2026 2:30:00 PM"),
    ],
)
def test_supported_formats_are_parsed(value):
    assert parse_time(value) == EPOCH_SECONDS


@pytest.mark.parametrize(
    "value",
    ["soon", "14:30", "June 14", "2026-13-01", "2026-06-14 14:30 IST", -5, True, 1e40, "9" * 99],
)
def test_invalid_time_raises_bad_row_error(value):
    with pytest.raises(BadRowError):
        parse_time(value)


@pytest.mark.parametrize("date", ["01/02/2026", "1.2.2026", "26-06-14"])
def test_ambiguous_date_raises_input_error(date):
    with pytest.raises(InputError, match=f"{date} is ambiguous: add --date-order"):
        parse_time(f"{date} 10:00")


@pytest.mark.parametrize(
    ("order", "date"), [("dmy", "2003-02-01"), ("mdy", "2003-01-02"), ("ymd", "2001-02-03")]
)
def test_date_order_resolves_ambiguity(order, date):
    assert parse_time("01/02/03", order) == parse_time(date)


def test_rounded_epoch_raises_input_error():
    with pytest.raises(InputError, match="a spreadsheet has rounded"):
        parse_time("1.78145E+12")
