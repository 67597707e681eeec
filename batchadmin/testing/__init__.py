"""Helpers for testing jobs. They need database access, as from pytest-django's `db`, and no real commits."""

from batchadmin.engine.delivery.senders import wait_for_alerts
from batchadmin.testing.restarts import assert_restartable
from batchadmin.testing.running import InjectedFault, approve_requests, fail_at, run_job

__all__ = ["InjectedFault", "approve_requests", "assert_restartable", "fail_at", "run_job", "wait_for_alerts"]
