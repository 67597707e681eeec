"""The channels for alerts."""

from collections.abc import Iterator, Sequence

from django.conf import settings
from django.core.checks import CheckMessage
from django.utils.module_loading import import_string

from batchadmin import conf
from batchadmin.checks.base import error, system_check, warning
from batchadmin.definition.registry import all_jobs
from batchadmin.engine.delivery.channel import Channel
from batchadmin.engine.delivery.routing import channels_of
from batchadmin.engine.delivery.webhooks import Webhook
from batchadmin.teams import NO_TEAM


@system_check
def _alerts() -> Iterator[CheckMessage]:
    channels = {team: channels_of(team) for team in sorted({NO_TEAM, *(job.team for job in all_jobs())})}
    if not any(channels.values()):
        return
    if not conf.site_url():
        yield warning(12, "Alerts will have no usable link.", "Set BATCHADMIN_URL, as in https://example.com.")
    if _reports_show_a_webhook([each for own in channels.values() for each in own]):
        yield warning(
            31,
            "Django's debug pages or error mails would show the address of a webhook.",
            'Set DEFAULT_EXCEPTION_REPORTER_FILTER = "batchadmin.error_reports.HideWebhooks".',
        )
    for team, own in channels.items():
        if team and not own:
            yield warning(
                30,
                f"Team {team} has no channel for its alerts, and the general channels get none of their detail.",
                f"Give BATCHADMIN_TEAMS[{team!r}] an ALERT_TO or WEBHOOKS.",
            )
        yield from _malformed_channels(team, own)


def _reports_show_a_webhook(channels: Sequence[Channel]) -> bool:
    urls = [each.url for each in channels if isinstance(each, Webhook) and each.url]
    if not urls or not (settings.DEBUG or settings.ADMINS):
        return False
    safe = import_string(settings.DEFAULT_EXCEPTION_REPORTER_FILTER)().get_safe_settings()
    shown = repr([safe.get("BATCHADMIN_WEBHOOKS"), safe.get("BATCHADMIN_TEAMS")])
    return any(url in shown for url in urls)


def _malformed_channels(team: str, channels: Sequence[Channel]) -> Iterator[CheckMessage]:
    whose = f"team {team}" if team else "jobs without a team"
    recipients = conf.alert_recipients(team)
    if not isinstance(recipients, list | tuple) or not all(isinstance(each, str) for each in recipients):
        yield error(30, f"The ALERT_TO for {whose} is malformed.", "Make it a list of mail addresses.")
    if not isinstance(conf.webhooks(team), list | tuple):
        yield error(31, f"The WEBHOOKS for {whose} has the wrong type.", "Make it a list.")
        return
    for channel in channels:
        if isinstance(channel, Webhook) and (fix := channel.fix()):
            yield error(31, f"The setting of {channel.name} for {whose} is malformed.", fix)
