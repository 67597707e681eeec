"""The alerts that a channel did not take within a day, or whose channel was removed."""

from collections import defaultdict
from dataclasses import dataclass

from batchadmin import teams
from batchadmin.repository import alerts, permitted
from batchadmin.repository.models import Delivery
from batchadmin.teams import Right


@dataclass(frozen=True)
class Undelivered:
    """One team's undelivered alerts for one channel. An outage leaves many, and a person deals with them together."""

    team: str
    deliveries: list[Delivery]  # the newest first
    can_operate: bool

    @property
    def newest(self) -> Delivery:
        return self.deliveries[0]


def undelivered() -> list[Undelivered]:
    found = defaultdict(list)
    for delivery in alerts.in_state(Delivery.State.UNDELIVERED).reverse():
        found[permitted.team_of(delivery.alert), delivery.channel].append(delivery)
    return [
        Undelivered(team, deliveries, teams.may(Right.OPERATE, team))
        for (team, _), deliveries in found.items()
        if teams.may(Right.VIEW, team)
    ]
