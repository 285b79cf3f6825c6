"""The crontab line for a command."""

from __future__ import annotations

import re
import shlex

from isorun.errors import UsageError

# Wherever clocks change for daylight saving, they have done so by 04:00.
DEFAULT_SCHEDULE = "17 4 * * *"
# Debian's cron refuses a longer command.
MAX_COMMAND = 998
_WORDS = ("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually", "@reboot")
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_FIELDS = [(0, 59, ""), (0, 23, ""), (1, 31, ""), (1, 12, _MONTHS), (0, 7, "sun|mon|tue|wed|thu|fri|sat")]


def _is_field(text: str, low: int, high: int, names: str) -> bool:
    value = "[0-9]{1,2}" + (f"|{names}" if names else "")
    for part in text.lower().split(","):
        if not re.fullmatch(rf"(?:\*|(?:{value})-(?:{value}))(?:/[1-9][0-9]?)?|{value}", part):
            return False
        if not all(low <= int(number) <= high for number in re.findall("[0-9]+", part.partition("/")[0])):
            return False
    return True


def meets_clock_change(schedule: str) -> bool:
    """Whether a valid schedule names an hour that daylight saving skips or repeats somewhere."""
    fields = schedule.split()
    return len(fields) == 5 and fields[1].isdecimal() and int(fields[1]) < 4


def cron_line(schedule: str, command: list[str]) -> str:
    fields = schedule.split()
    timed = len(fields) == 5 and all(
        _is_field(text, *kind) for text, kind in zip(fields, _FIELDS, strict=True)
    )
    if not timed and schedule.strip() not in _WORDS:
        raise UsageError(
            f"--schedule cannot be {schedule[:60]!r}. Give cron's five fields, as in '30 2 * * *', or @daily."
        )
    for word in command:
        if "\\" in word or not word.isprintable():
            raise UsageError(f"A crontab line cannot hold {word!r}. Rename it, or call isorun from a script.")
    # To cron a bare % ends the command, even between quotes.
    line = shlex.join(command).replace("%", r"\%")
    if len(line.encode()) > MAX_COMMAND:
        raise UsageError(
            f"The command is longer than the {MAX_COMMAND} bytes that cron takes. Call isorun from a script."
        )
    return f"{' '.join(fields)} {line}"
