"""A Celery app that takes nothing from the project's own. Import it only once Celery is known to be installed."""

from typing import Any

from celery import Celery
from celery.loaders.base import BaseLoader


class _NoConfigModule(BaseLoader):
    def read_configuration(self, env: str = "") -> dict[str, Any]:
        """Celery's own loaders read `celeryconfig.py` or CELERY_CONFIG_MODULE, which belong to the project."""
        return {}


class SeparateApp(Celery):
    """Celery lets the CELERY_* variables overrule any app's settings, so the broker and backend are not settings."""

    backend_cls = "disabled"
    builtin_fixups: set[str] = set()  # the one for Django would make this the default app of the project's tasks

    def __init__(self, name: str, url: str) -> None:
        super().__init__(name, loader=_NoConfigModule, set_as_current=False)
        self._url = url
        self.conf.update(
            task_default_queue=name,
            task_ignore_result=True,
            task_acks_late=True,  # so that a busy worker holds back no message from an idle one
            worker_prefetch_multiplier=1,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            # By default all apps on a Redis database share these, and each worker sends again whatever has been
            # unacknowledged for longer than its own visibility timeout.
            broker_transport_options={
                "unacked_key": f"{name}.unacked",
                "unacked_index_key": f"{name}.unacked_index",
                "unacked_mutex_key": f"{name}.unacked_mutex",
            },
        )

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(self._url, **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(self._url, **options)
