import os
import sys
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError


class Command(BaseCommand):
    help = "Serves the console and its static files with gunicorn."
    requires_migrations_checks = True

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--bind", default=os.environ.get("BATCHADMIN_BIND") or "127.0.0.1:8000")

    def handle(self, *args: Any, **options: Any) -> None:
        if not hasattr(os, "fork"):
            raise CommandError("gunicorn runs only on Unix systems. To look at the console here, use `runserver`.")
        server = ["-m", "gunicorn", "batchadmin.site.wsgi", "--bind", options["bind"], "--threads", "8"]
        folder = ["--pythonpath", os.environ.get("BATCHADMIN_SITE", ".")]
        sys.stdout.flush()
        os.execv(sys.executable, [sys.executable, *server, *folder])
