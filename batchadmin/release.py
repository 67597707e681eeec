"""A name for the code that is deployed, so that an operator can see when a restart would run other code."""

import hashlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from django.apps import apps
from django.utils.module_loading import module_has_submodule

from batchadmin import conf


def current_release() -> str:
    return conf.release() or _digest_of_apps_with_jobs()


@cache
def _digest_of_apps_with_jobs() -> str:
    digest = hashlib.sha256()
    for app in apps.get_app_configs():
        if module_has_submodule(app.module, "batch"):
            for path in _python_files(Path(app.path)):
                digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def _python_files(package: Path) -> Iterator[Path]:
    for path in sorted(package.iterdir()):
        if path.suffix == ".py" and path.is_file():
            yield path
        elif path.is_dir() and (path / "__init__.py").is_file():
            yield from _python_files(path)
