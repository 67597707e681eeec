import atexit
import json
import os
import shutil
import tempfile

# A test's child processes inherit its home. Otherwise each run gets a new one, never the developer's.
if "BATCHADMIN_TEST_CHILD" not in os.environ:
    os.environ["BATCHADMIN_HOME"] = tempfile.mkdtemp(prefix="batchadmin-test-")
    atexit.register(shutil.rmtree, os.environ["BATCHADMIN_HOME"], ignore_errors=True)

from batchadmin.site.settings import *  # noqa: F403
from batchadmin.site.settings import BATCHADMIN_HOME, DATABASES, INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "tests.sandbox", "tests.shop"]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
DATABASES["other"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:", "TEST": {"DEPENDENCIES": []}}
DATABASE_ROUTERS = ["tests.sandbox.routers.Router"]
if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    DATABASES["default"]["TEST"] = {"NAME": str(BATCHADMIN_HOME / "test.sqlite3")}  # a file, which processes share
if "BATCHADMIN_TEST_STORAGES" in os.environ:  # those of the test that started this process
    STORAGES = json.loads(os.environ["BATCHADMIN_TEST_STORAGES"])
