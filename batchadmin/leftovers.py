"""The files that no instance needs any more, and that only a purge removes."""

import glob
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from batchadmin import conf
from batchadmin.repository import launch_checks, purging
from batchadmin.storages.stores import store_of_kept_inputs
from batchadmin.storages.writing.destination import Upload

_EXECUTION_LOG = re.compile(r"execution-(\d+)\.log")
_OTHER_LOG = re.compile(r"(check|spring-.+-after)-\d+\.log")
_DRAFT = re.compile(r"(?P<series>\.batchadmin-[^.]+)\..*partial")


def old_worker_logs(cutoff: datetime) -> Iterator[Path]:
    """Those on this machine, except of unfinished instances. The project may keep logs of its own in that folder."""
    for path in sorted(conf.log_folder().glob("*.log")):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime >= cutoff.timestamp():
                continue
            of_execution = _EXECUTION_LOG.fullmatch(path.name)
            is_of_finished = of_execution and not purging.is_of_unfinished_instance(int(of_execution[1]))
            if is_of_finished or _OTHER_LOG.fullmatch(path.name):
                yield path


def export_drafts(instance_ids: Collection[int]) -> set[Path]:
    """The first release's partial files of these finished instances, where this machine can see them."""
    drafts: set[Path] = set()
    for state in purging.outputs_of_unfinished_steps(instance_ids):
        path = state.get("path") if isinstance(state, dict) else None  # a project's own writer may store anything
        if isinstance(path, str) and os.path.isabs(path) and (found := _DRAFT.fullmatch(os.path.basename(path))):
            drafts.update(Path(path).parent.glob(f"{glob.escape(found['series'])}.*.partial"))
    return drafts


def export_uploads(instance_ids: Collection[int]) -> Iterator[tuple[str, Upload]]:
    """The last upload of each unfinished export of these finished instances, with its target."""
    seen = []
    for state in purging.outputs_of_unfinished_steps(instance_ids):
        if isinstance(state, dict) and {"draft_size", "upload"} <= state.keys() and state["upload"] not in seen:
            seen.append(state["upload"])
            yield state["target"], state["upload"]


def expired_preview_lists() -> Iterator[str]:
    """Their names in the storage of kept inputs."""
    store = store_of_kept_inputs()
    listing = store.listing(launch_checks.LISTS_FOLDER)
    if listing is None:
        return
    for file in listing.files:
        name = f"{launch_checks.LISTS_FOLDER}/{file}"
        state = store.state(name)
        if state and state.modified_ns and state.age_in_seconds > launch_checks.KEPT_FOR.total_seconds():
            yield name
