import prepared  # noqa: F401 (only preparing_manage.py provides it)

from tests.settings import *  # noqa: F403
