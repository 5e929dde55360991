"""Parameters that follow a run's scheduled time: `@scheduled`, `@scheduled-1d`, `@scheduled+6h`."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from poc_core.errors import InputError, suggest
from poc_core.study.load import StudyLike, load_study
from poc_core.study.spec import Parameter, Study

_PATTERN = re.compile(r"@scheduled(?:([+-]\d{1,4})([wdhm]))?")
_EARLIEST = datetime(1971, 1, 1, tzinfo=UTC)
_UNITS = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes"}


def study_at(
    given: StudyLike, params: Mapping[str, Parameter], when: datetime, timezone: str | None
) -> Study:
    """Read a study for the run that is due at `when`, however late that run starts."""
    study, local = load_study(given), when.astimezone(_zone(timezone or "UTC"))
    values = {
        key: _shifted(local, str(value), key, study.params[key])
        if key in study.params and str(value).startswith("@scheduled")
        else value
        for key, value in params.items()
    }
    return load_study(study, values)


def time_of(text: str, timezone: str | None = None) -> datetime:
    """The time that a run is said to be due: `now`, or a date or time that has come."""
    present, zone = datetime.now(UTC), _zone(timezone or "UTC")
    try:
        when = present if text == "now" else datetime.fromisoformat(text)
        when = when.replace(tzinfo=when.tzinfo or zone)
    except ValueError:
        raise InputError(
            f"due: cannot read {text!r}. Write now, or a time such as 2026-03-01T02:30."
        ) from None
    if not _EARLIEST < when < present + timedelta(days=1):
        raise InputError(f"due: {text} is {'still to come' if when > present else 'too early'}.")
    return when


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        fix = suggest(name, sorted(available_timezones()))
        raise InputError(f"There is no time zone {name!r}. {fix}") from None


def _shifted(when: datetime, text: str, key: str, declared: Parameter) -> date:
    if not (match := _PATTERN.fullmatch(text)):
        raise InputError(
            f"Parameter {key!r}: cannot read {text!r}. Write @scheduled, or shift it by weeks, "
            "days, hours or minutes: @scheduled-1w, @scheduled-1d, @scheduled+6h, @scheduled-30m."
        )
    if not isinstance(declared, date):
        raise InputError(
            f"Parameter {key!r} cannot follow the schedule. Declare it as a date or a time, "
            f"without quotes: {key} = 2026-01-01."
        )
    if match[1]:
        when += timedelta(**{_UNITS[match[2]]: int(match[1])})
    if isinstance(declared, datetime):
        return when if declared.tzinfo else when.replace(tzinfo=None)
    return when.date()
