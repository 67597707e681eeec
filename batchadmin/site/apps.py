from django.apps import AppConfig

from batchadmin.site.mail import apply_mailer


class SiteConfig(AppConfig):
    name = "batchadmin.site"
    label = "batchadmin_site"

    def ready(self) -> None:
        apply_mailer()
