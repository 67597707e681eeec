from importlib import import_module
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from django.db import connection

from batchadmin.models import Alert, Delivery
from tests.alerts.conftest import states

pytestmark = pytest.mark.django_db(transaction=True)


def test_the_receivers_can_be_given_what_the_first_release_never_tried(connect, settings, retry, mailoutbox):
    settings.BATCHADMIN_ALERT_TO = ["ops@example.com"]
    heard = []
    connect(lambda subject, **details: heard.append(subject))
    alert = Alert.objects.create(incident="old", kind="failed", job_name="count", subject="count")
    alert.tries = 0
    old_alerts = Mock()  # today's model has no `due_at` to filter by
    old_alerts._base_manager.using().filter.return_value = [alert]
    apps = SimpleNamespace(get_model=lambda app, name: {"Alert": old_alerts, "Delivery": Delivery}[name])
    migration = import_module("batchadmin.migrations.0013_alert_deliveries")
    migration.keep_unsent_alerts(apps, SimpleNamespace(connection=connection))
    assert (retry()[0], states()) == (1, {"mail": "sent", "the signal's receivers": "undelivered"})
    assert (retry("--resend")[0], heard, len(mailoutbox)) == (0, ["count: failed"], 1)
