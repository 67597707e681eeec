"""A `manage.py` without which the settings cannot be loaded, as with django-configurations."""

import os
import sys
from types import ModuleType

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    sys.modules["prepared"] = ModuleType("prepared")
    os.environ["DJANGO_SETTINGS_MODULE"] = "settings_that_the_command_line_overrules"
    execute_from_command_line(sys.argv)
