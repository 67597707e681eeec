from django.apps import AppConfig
from django.core import checks
from django.utils.module_loading import autodiscover_modules

from batchadmin.checks import check_database, check_jobs


class BatchAdminConfig(AppConfig):
    name = "batchadmin"
    verbose_name = "Batch jobs"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        autodiscover_modules("batch")
        checks.register(check_database, "batchadmin")
        checks.register(check_jobs, "batchadmin")
