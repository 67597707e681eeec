import os

import pytest


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
