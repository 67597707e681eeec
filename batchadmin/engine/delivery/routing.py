"""Which channels an alert goes to. It is asked again for each try, so it follows the present settings and team."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from batchadmin import conf
from batchadmin.definition.registry import find_job
from batchadmin.engine.delivery.channel import Channel
from batchadmin.engine.delivery.mail import Mail
from batchadmin.engine.delivery.message import Message, message_of, notice_of
from batchadmin.engine.delivery.receivers import receivers_for
from batchadmin.engine.delivery.webhooks import Webhook
from batchadmin.repository import permitted
from batchadmin.repository.models import Alert
from batchadmin.teams import NO_TEAM


@dataclass(frozen=True)
class Route:
    channel: Channel
    name: str
    is_for_outsiders: bool = False

    def message(self, alert: Alert) -> Message:
        return notice_of(alert) if self.is_for_outsiders else message_of(alert)


def routes_of(alert: Alert) -> dict[str, Route]:
    """An alert's routes, by channel key. Receivers are the project's own code, so they hear of every team."""
    team = permitted.team_of(alert)
    whose = f" of team {team}" if team else ""
    routes = [Route(each, each.name + whose) for each in channels_of(team)]
    if not routes:
        routes = [Route(each, each.name, is_for_outsiders=True) for each in channels_of(NO_TEAM)]
    routes += [Route(each, each.name) for each in receivers_for(find_job(alert.job_name))]
    return {each.channel.key: each for each in routes}


def channel_names(routes: Mapping[str, Route]) -> dict[str, str]:
    return {key: route.name for key, route in routes.items()}


def channels_of(team: str) -> list[Channel]:
    """The channels that the settings give the team itself."""
    channels: list[Channel] = []
    if recipients := _as_list(conf.alert_recipients(team)):
        channels.append(Mail(recipients))
    channels += [Webhook(each, number) for number, each in enumerate(_as_list(conf.webhooks(team)), start=1)]
    return channels


def _as_list(setting: Any) -> list[Any]:
    """Commands run no system checks, and a setting of the wrong type must not fail a job."""
    if isinstance(setting, list | tuple):
        return list(setting)
    return [setting] if setting else []
