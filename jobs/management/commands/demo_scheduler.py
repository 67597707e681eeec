from typing import Any

from django.core.management.base import BaseCommand

from jobs.demo_feed import DemoScheduler


class Command(BaseCommand):
    help = "Runs the demo's schedule. Unlike `batch scheduler`, it neither resumes runs nor recovers lost workers."

    def handle(self, *args: Any, **options: Any) -> None:
        DemoScheduler(processes=1, verbosity=0).run_for_ever()
