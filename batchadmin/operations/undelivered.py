"""What a person can do about undelivered alerts."""

from collections import Counter
from collections.abc import Callable, Sequence

from batchadmin import db
from batchadmin.engine.delivery import sending
from batchadmin.queries.undelivered import undelivered
from batchadmin.repository import actions, alerts, permitted
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import Delivery
from batchadmin.teams import Right
from batchadmin.text import counted

# Their names in the audit log.
RESEND = "resend alerts"
DISMISS = "dismiss alerts"


def resend(actor: Actor, newest_id: int | None = None) -> str:
    """Tries undelivered alerts again.

    `newest_id` is the newest delivery that the person saw, and limits this to its channel. None means all alerts.
    """
    changed = _change(sending.resend, RESEND, actor, newest_id)
    if not changed:
        return "No undelivered alert was left to send."
    alert_ids = [each.alert_id for each in changed]
    if not alerts.outstanding().filter(alert__in=alert_ids).exists():
        return "Nothing was sent, because every current channel has received these alerts, or they were dismissed."
    sending.start(alert_ids)
    return f"{counted(len(changed), 'alert')} will be tried now, and retried for up to a day."


def dismiss(actor: Actor, newest_id: int | None = None) -> str:
    """Gives up on undelivered alerts. `newest_id` is as for `resend`."""
    changed = _change(alerts.dismiss, DISMISS, actor, newest_id)
    if not changed:
        return "No undelivered alert was left to dismiss."
    return f"{counted(len(changed), 'alert')} will not be sent."


def _change(change: Callable[[Delivery], bool], action: str, actor: Actor, newest_id: int | None) -> list[Delivery]:
    chosen = _chosen(newest_id)
    if not chosen:
        return []
    with db.writing():
        changed = [each for each in chosen if change(each)]
        _audit(changed, action, actor)
    return changed


def _chosen(newest_id: int | None) -> list[Delivery]:
    chosen = []
    for group in undelivered():
        if newest_id is None or any(each.pk == newest_id for each in group.deliveries):
            permitted.require(Right.OPERATE, group.team)
            chosen += [each for each in group.deliveries if newest_id is None or each.pk <= newest_id]
    return chosen


def _audit(deliveries: Sequence[Delivery], action: str, actor: Actor) -> None:
    counts = Counter((each.alert.job_name, permitted.team_of(each.alert), each.channel_name) for each in deliveries)
    for (job_name, team, channel_name), count in counts.items():
        outcome = f"{counted(count, 'undelivered alert')}, for {channel_name}."
        actions.record(job_name, action, actor, outcome, team=team)
