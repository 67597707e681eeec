"""Django's debug pages and error mails list the settings, and would not take a webhook's URL for a secret."""

import re

from django.views.debug import SafeExceptionReporterFilter


class HideWebhooks(SafeExceptionReporterFilter):
    # As an environment variable, BATCHADMIN_TEAMS is one text with the teams' webhooks in it.
    # BATCHADMIN_STORAGES is one too, with the storages' keys.
    hidden_settings = re.compile(
        f"{SafeExceptionReporterFilter.hidden_settings.pattern}|WEBHOOKS|BATCHADMIN_TEAMS|BATCHADMIN_STORAGES",
        re.IGNORECASE,
    )
