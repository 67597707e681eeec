"""Settings with which a worker process stalls or fails as it starts, as in the middle of a deploy."""

import os
import sys
import time
from pathlib import Path

from tests.settings import *  # noqa: F403

if "batchworker" in sys.argv:
    gate = Path(os.environ["HOST_GATE"])
    (gate / "reached-start").touch()
    while (gate / "hold-start").exists():
        time.sleep(0.01)
    if (gate / "fail-start").exists():
        raise RuntimeError("half deployed")
