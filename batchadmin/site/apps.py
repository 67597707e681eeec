from django.apps import AppConfig


class SiteConfig(AppConfig):
    name = "batchadmin.site"
    label = "batchadmin_site"
