from typing import Any

from django.contrib.auth.management import create_permissions
from django.db import router

from batchadmin.repository.permitted import declared_teams
from batchadmin.teams import NO_TEAM, Right, codename

_RIGHTS_BY_ROLE = {
    "Viewer": [Right.VIEW],
    "Operator": [Right.VIEW, Right.OPERATE],
    "Approver": [Right.VIEW, Right.APPROVE],
}


def group_name(role: str, team: str) -> str:
    return f"batchadmin {team} {role}" if team else f"batchadmin {role}"


def create_groups(app_config: Any, using: str, apps: Any = None, **kwargs: Any) -> None:
    """After `migrate`. A group that exists is the site's own, and stays as it is."""
    try:
        group_model = apps.get_model("auth", "Group")
        permission_model = apps.get_model("auth", "Permission")
        apps.get_app_config("batchadmin")
    except (AttributeError, LookupError):  # after a flush, or before those apps are migrated
        return
    create_permissions(app_config, verbosity=0, using=using, apps=apps)
    if not router.allow_migrate_model(using, group_model):
        return
    ours = permission_model.objects.using(using).filter(content_type__app_label="batchadmin")
    of_instances = ours.filter(codename=codename(Right.VIEW, NO_TEAM)).first()
    if of_instances is None:  # our tables have not been migrated
        return
    for team in declared_teams():
        if team != NO_TEAM:  # the permissions for jobs without a team are declared on JobInstance
            _create_team_permissions(ours, of_instances.content_type_id, team)
        for role, rights in _RIGHTS_BY_ROLE.items():
            granted = ours.filter(codename__in=[codename(right, team) for right in rights])
            if len(granted) < len(rights):  # a later migration brings the others
                continue
            group, is_new = group_model.objects.using(using).get_or_create(name=group_name(role, team))
            if is_new:
                group.permissions.set(granted)


def _create_team_permissions(permissions: Any, content_type_id: int, team: str) -> None:
    for right in Right:
        defaults = {"name": f"Can {right} the jobs of team {team}"}
        permissions.get_or_create(content_type_id=content_type_id, codename=codename(right, team), defaults=defaults)
