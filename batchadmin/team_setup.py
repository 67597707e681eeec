"""What `migrate` does for teams, besides making their groups."""

import sys
from typing import Any, TextIO

from django.db import DEFAULT_DB_ALIAS, connection
from django.db.migrations.executor import MigrationExecutor

from batchadmin import conf
from batchadmin.definition.registry import all_jobs
from batchadmin.repository.permitted import declared_teams
from batchadmin.repository.team_changes import children_of_two_teams, move_history
from batchadmin.teams import NO_TEAM


def set_up_teams(using: str, verbosity: int = 1, stdout: TextIO | None = None, **kwargs: Any) -> None:
    if using != DEFAULT_DB_ALIAS or declared_teams() == [NO_TEAM]:
        return
    for team in {job.team for job in all_jobs()} - {NO_TEAM}:
        conf.make_default_folders(team)
    if is_fully_migrated():
        move_history()
        if verbosity:
            _report_children_of_two_teams(stdout or sys.stdout)


def _report_children_of_two_teams(stdout: TextIO) -> None:
    for child, team, parent, parents_team in children_of_two_teams():
        stdout.write(
            f"Instance {child} belongs to team {team}, but is also a child of instance {parent}, of team "
            f"{parents_team}, which only a superuser or a member of both teams can now open.\n"
        )


def is_fully_migrated() -> bool:
    """`migrate` also signals after it has run another app's migrations, or has gone back."""
    executor = MigrationExecutor(connection)
    return not executor.migration_plan(executor.loader.graph.leaf_nodes("batchadmin"))
