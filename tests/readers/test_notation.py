"""Dates, durations and numbers in the notations that people use."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from rackslice import InvalidValueError
from rackslice._formats.logs.jobs import read_jobs
from tests.readers.support import assert_refused

MOMENTS = [datetime(2024, 3, 1, 0, 5, tzinfo=UTC), datetime(2024, 4, 25, 12, 30, tzinfo=UTC)]
APART_S = (MOMENTS[1] - MOMENTS[0]).total_seconds()


@pytest.fixture
def log(write):
    def save(
        *, submit=("0", "1"), duration=("1", "1"), gpus=("1", "1"), heading="duration", by=";"
    ):
        rows = [("submit", heading, "gpus"), *zip(submit, duration, gpus, strict=True)]
        return write("\n".join(by.join(f'"{cell}"' for cell in row) for row in rows))

    return save


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y-%m-%d %H:%M:%S,000",
        "%Y/%m/%d %H:%M:%S",
        "%Y%m%d%H%M%S",
        "%Y%m%dT%H%M%SZ",
        "%d.%m.%Y %H:%M",
        "%d/%m/%y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%m/%d/%y-%H:%M:%S",
        "%d-%b-%Y %H:%M",
        "%B %d, %Y at %I:%M%p",
        "%a %b %d %H:%M:%S %Y",
        "%a, %d %b %Y %H:%M:%S GMT",
    ],
)
def test_dates(log, pattern):
    path = log(submit=[moment.strftime(pattern) for moment in MOMENTS])
    assert read_jobs(path).submit_s.tolist() == [0, APART_S]


@pytest.mark.parametrize("scale", [1, 10**3, 10**6, 10**9])
def test_epoch_times_of_any_unit(log, scale):
    path = log(submit=[int(moment.timestamp()) * scale for moment in MOMENTS])
    assert read_jobs(path).submit_s.tolist() == [0, APART_S]


def test_zones_and_mixed_forms(log):
    east = MOMENTS[1].astimezone(timezone(timedelta(hours=5, minutes=30)))
    for second in (east.isoformat(), f"{east:%d %b %Y %H:%M %z}", int(east.timestamp())):
        assert read_jobs(log(submit=["2024-03-01T00:05:00Z", second])).submit_s[1] == APART_S
    notes = read_jobs(log(submit=["2024-03-01T00:05:00", east.isoformat()])).notes
    assert "read as UTC" in notes[0]


def test_day_or_month_first_is_never_guessed(log):
    path = log(submit=["01/01/2024", "01/02/2024"])
    assert_refused(read_jobs, path, "'01/02/2024'", "--date-order dmy or mdy", line=3)
    assert read_jobs(path, date_order="dmy").submit_s[1] == 31 * 86400
    assert read_jobs(path, date_order="mdy").submit_s[1] == 86400
    assert_refused(read_jobs, log(submit=["13/01/2024", "01/13/2024"]), "order dmy", line=3)
    with pytest.raises(InvalidValueError, match="date_order"):
        read_jobs(path, date_order="first")


def test_a_spreadsheets_serial_dates(log):
    path = log(submit=["45352,25", "45353,5"])
    assert_refused(read_jobs, path, "--job-time-unit excel", line=2)
    assert read_jobs(path, time_unit="excel").submit_s[1] == 1.25 * 86400
    assert read_jobs(path, time_unit="s").submit_s[1] == 1.25


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        *(("duration", cell) for cell in ("93600", "93 600", "93.600,0", "93,600.0", "9,36e4")),
        *(("duration", cell) for cell in ("1-02:00:00", "1-02:00", "26:00:00", "1 day, 2:00:00")),
        *(("duration", cell) for cell in ("26h", "1d 2h", "25 hours, 60 min", "P1DT2H")),
        ("Run time (h)", "26"),
        ("runtimeMinutes", "1560"),
        ("duration_ms", "93600000"),
        ("Elapsed", "1560:00"),
    ],
)
def test_durations(log, heading, cell):
    assert read_jobs(log(duration=[cell, cell], heading=heading)).duration_s[0] == 93_600


def test_hours_or_minutes_first_is_never_guessed(log):
    path = log(duration=["1:30", "1:30"])
    assert_refused(read_jobs, path, "--job-time-unit", line=2)
    assert read_jobs(path, time_unit="h").duration_s[0] == 5400
    assert read_jobs(path, time_unit="min").duration_s[0] == 90


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)]
)
def test_a_decimal_mark_is_never_guessed(log, cell, point, comma):
    path = log(duration=["7", cell])
    assert_refused(read_jobs, path, "--decimal", line=3)
    assert read_jobs(path, decimal="point").duration_s[1] == point
    assert read_jobs(path, decimal="comma").duration_s[1] == comma
    assert read_jobs(log(duration=["0,5", cell])).duration_s[1] == comma
    assert read_jobs(log(duration=["7", cell], submit=["0.5", "1"])).duration_s[1] == point


def test_a_point_between_commas_is_a_decimal_point(log):
    assert read_jobs(log(duration=["7", "1.234"], by=",")).duration_s[1] == 1.234


@pytest.mark.parametrize("cell", ["1,024", "1.024", "1024.0", "1K"])
@pytest.mark.parametrize("by", [",", ";"])
def test_counts(log, cell, by):
    assert read_jobs(log(gpus=["8", cell], by=by)).gpus.tolist() == [8, 1024]
