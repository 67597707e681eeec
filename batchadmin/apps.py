from django.apps import AppConfig, apps
from django.core import checks
from django.db.models.signals import post_migrate
from django.utils.module_loading import autodiscover_modules


class BatchAdminConfig(AppConfig):
    name = "batchadmin"
    verbose_name = "Batch jobs"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from batchadmin.checks import CHECKS
        from batchadmin.team_setup import set_up_teams

        autodiscover_modules("batch")
        for check in CHECKS:
            checks.register(check, "batchadmin")
        post_migrate.connect(set_up_teams, sender=self)
        if apps.is_installed("django.contrib.auth"):
            from batchadmin.groups import create_groups

            post_migrate.connect(create_groups, sender=self)
