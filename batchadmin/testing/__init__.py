"""Helpers for testing jobs. They need database access, as from pytest-django's `db`, and no real commits."""

from batchadmin.testing.restarts import assert_restartable
from batchadmin.testing.running import InjectedFault, fail_at, run_job

__all__ = ["InjectedFault", "assert_restartable", "fail_at", "run_job"]
