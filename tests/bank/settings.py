"""The standalone site, with the nightly feed."""

from batchadmin.site.settings import *  # noqa: F403
from batchadmin.site.settings import INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "tests.bank"]
