"""What a channel is given to send."""

from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from urllib.parse import urljoin, urlsplit

from django.urls import NoReverseMatch, reverse

from batchadmin import conf
from batchadmin.repository import permitted
from batchadmin.repository.models import Alert
from batchadmin.text import printable

NOTICE = "notice"


@dataclass(frozen=True, kw_only=True)
class Message:
    id: str  # the same on every try
    kind: str
    at: datetime
    team: str
    subject: str
    text: str
    url: str = ""
    job_name: str | None = None
    instance_id: int | None = None
    counts: dict[str, int] = field(default_factory=dict)

    @property
    def headline(self) -> str:
        """The subject on one line, after the name of the site."""
        site = " ".join(filter(None, ["batchadmin", conf.environment_name()]))
        return " ".join(printable(f"[{site}] {self.subject}").split())


def message_of(alert: Alert) -> Message:
    return Message(
        id=_id(alert),
        kind=alert.kind,
        at=alert.at,
        team=permitted.team_of(alert),
        subject=alert.subject,
        text=alert.message,
        url=_link(alert),
        job_name=alert.job_name,
        instance_id=alert.instance_id,
        counts=alert.counts,
    )


def notice_of(alert: Alert) -> Message:
    """The message for people outside the alert's team, which names nothing but the team."""
    team = permitted.team_of(alert)
    return Message(
        id=_id(alert),
        kind=NOTICE,
        at=alert.at,
        team=team,
        subject=f"Team {team} has an alert",
        text="Ask the team to look at the console. It has no ALERT_TO or WEBHOOKS of its own in BATCHADMIN_TEAMS.",
    )


def _id(alert: Alert) -> str:
    """The time keeps apart the alerts of two sites that share a receiver."""
    return "msg_" + sha256(f"{alert.incident} {alert.at.isoformat()}".encode()).hexdigest()[:32]


def _link(alert: Alert) -> str:
    try:
        if alert.instance_id:
            path = reverse("batchadmin:instance", args=[alert.instance_id])
        else:
            path = reverse("batchadmin:job", args=[alert.job_name])
        site = conf.site_url().rstrip("/")
    except (NoReverseMatch, AttributeError):  # a project need not have the console, or any URLs
        return ""
    if path.startswith(f"{urlsplit(site).path}/"):  # in a request, the path has the site's prefix already
        return urljoin(site, path)
    return site + path
