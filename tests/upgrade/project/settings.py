"""A user's site, which runs first on the released batchadmin and then on today's."""

import os
from pathlib import Path

import batchadmin
from batchadmin.site.settings import *  # noqa: F403
from batchadmin.site.settings import INSTALLED_APPS

# Every process checks this, since an installed copy of batchadmin could otherwise stand in for either side.
if Path(batchadmin.__file__).resolve().parents[1] != Path(os.environ["UPGRADE_CODE"]).resolve():
    raise SystemExit(f"batchadmin was imported from {batchadmin.__file__}, not from {os.environ['UPGRADE_CODE']}.")

INSTALLED_APPS = [*INSTALLED_APPS, "books"]
BEFORE_UPGRADE = os.environ["UPGRADE_SIDE"] == "released"

if not BEFORE_UPGRADE:
    BATCHADMIN_ALERT_TO = ["ops@example.com"]
    EMAIL_BACKEND = "django.core.mail.backends.filebased.EmailBackend"
    EMAIL_FILE_PATH = "mail"
