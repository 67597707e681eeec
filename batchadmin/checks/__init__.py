"""Names each missing or unsafe setting, with its fix."""

from batchadmin.checks import alerts, console, jobs, teams_and_folders  # noqa: F401 (each registers its checks)
from batchadmin.checks.base import CHECKS

__all__ = ["CHECKS"]
