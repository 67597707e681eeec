import os
import time
from pathlib import Path

from batchadmin.management.base import parse_assignments
from batchadmin.management.commands import runjob


class Command(runjob.Command):
    """`runjob`, held back after start-up so that many processes launch in the same instant."""

    def act(self, options):
        gate = Path(parse_assignments(options["parameters"])["gate"])
        (gate / f"ready-{os.getpid()}").touch()
        while (gate / "hold-start").exists():
            time.sleep(0.02)
        return super().act(options)
