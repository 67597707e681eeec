from batchadmin.site.settings import *  # noqa: F403
from batchadmin.site.settings import INSTALLED_APPS as _SITE_APPS

INSTALLED_APPS = [*_SITE_APPS, "benchmarks"]
