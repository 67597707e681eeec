"""When a job runs by itself."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, time, timedelta
from typing import Any, NoReturn
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from django.conf import settings

from batchadmin.errors import InvalidJobDefinition

SETTLE_SECONDS = 30
MOST_SETTLE_SECONDS = 86_400

_MOST_SETTLE_SECONDS_OF_A_FOLDER = 300
_CRON_FIELDS = 5
_ANY_MOMENT = datetime(2000, 1, 1)


@dataclass(frozen=True, eq=False)
class Schedule:
    """Each time that `cron` names is a slot.

    With `parameter`, each slot becomes an instance, which has the slot's date or time in that identifying parameter.
    With `each`, a slot is a look into a drop folder, and each new file becomes an instance.
    """

    cron: str
    _: KW_ONLY
    timezone: str | None = None  # the project's TIME_ZONE by default
    parameter: str | None = None
    each: str | None = None
    parameters: Mapping[str, Any] | Callable[[Any], Mapping[str, Any]] = field(default_factory=dict)
    leave_out: Callable[[Any], bool] | None = None
    deadline: time | timedelta | None = None  # until when a slot waits for its file without an alert
    marker: str | None = None
    settle: float = SETTLE_SECONDS
    catch_up: int = 10  # the most slots that still run after an outage
    retries: int = 0
    retry_after: timedelta = timedelta(minutes=5)
    wait_for_failed: bool | None = None  # by default, only a serial job's later slots wait

    def __post_init__(self) -> None:
        self._check_cron()
        self._check_what_it_launches()
        self._check_limits()

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone or settings.TIME_ZONE)

    @property
    def in_words(self) -> str:
        return f"{self.times_from(_ANY_MOMENT).explain()} ({self.zone})"

    @property
    def time_of_day(self) -> time | None:
        """None if it names more than one."""
        parsed = self.times_from(_ANY_MOMENT)
        if len(parsed.hours) > 1 or len(parsed.minutes) > 1:
            return None
        return time(min(parsed.hours), min(parsed.minutes))

    def times_from(self, moment: datetime) -> CronSim:
        return CronSim(self.cron, moment)

    def _check_cron(self) -> None:
        if not isinstance(self.cron, str) or len(self.cron.split()) != _CRON_FIELDS:
            self._refuse('give a cron expression with five fields, such as "0 2 * * 1-5"')
        try:
            next(self.times_from(_ANY_MOMENT))
        except CronSimError as error:
            self._refuse(f"this is not a cron expression ({str(error).lower()})")
        except StopIteration:
            self._refuse("that time never comes")
        try:
            ZoneInfo(self.timezone or "UTC")
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            self._refuse(f'there is no time zone {self.timezone!r}; give a name such as "Europe/London"')

    def _check_what_it_launches(self) -> None:
        if bool(self.parameter) == bool(self.each):
            self._refuse(
                "give either parameter=, the identifying parameter that takes each slot's date or time, "
                "or each=, the files of a drop folder"
            )
        if self.each and not isinstance(self.each, str):
            self._refuse('give each= as text, such as "/srv/inbox/*.csv"')
        if not callable(self.parameters) and not isinstance(self.parameters, Mapping):
            self._refuse("make parameters a dict, or a function that takes the slot and returns one")
        if self.leave_out is not None and not callable(self.leave_out):
            self._refuse("make leave_out a function that takes the slot and returns True or False")
        if self.each and (callable(self.parameters) or self.deadline is not None):
            self._refuse(
                "a drop folder expects no particular file, so it takes no deadline, and its parameters are a dict"
            )

    def _check_limits(self) -> None:
        is_length = isinstance(self.deadline, timedelta) and self.deadline >= timedelta(0)
        is_clock_time = isinstance(self.deadline, time) and self.deadline.tzinfo is None
        if not (self.deadline is None or is_length or is_clock_time):
            self._refuse("make deadline a time of day, such as time(6), or a timedelta after the slot")
        if type(self.catch_up) is not int or self.catch_up < 1:
            self._refuse("make catch_up a whole number, 1 or more; with 1, only the latest slot runs after an outage")
        if type(self.retries) is not int or self.retries < 0:
            self._refuse("make retries a whole number, 0 or more")
        if not isinstance(self.retry_after, timedelta):
            self._refuse("make retry_after a timedelta")
        if not isinstance(self.settle, int | float) or not 0 <= self.settle <= MOST_SETTLE_SECONDS:
            self._refuse(f"make settle a number of seconds from 0 to {MOST_SETTLE_SECONDS}")
        if self.each and not self.marker and self.settle > _MOST_SETTLE_SECONDS_OF_A_FOLDER:
            self._refuse(
                f"give a drop folder a marker, or a settle of at most {_MOST_SETTLE_SECONDS_OF_A_FOLDER} seconds, "
                "because the scheduler does nothing else while it waits for a file to settle"
            )
        if not isinstance(self.wait_for_failed, bool | None):
            self._refuse("make wait_for_failed True or False")

    def _refuse(self, problem: str) -> NoReturn:
        raise InvalidJobDefinition(f"Schedule {self.cron!r}: {problem}.")
