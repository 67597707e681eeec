from typing import Any

from django.contrib.auth.management import create_permissions
from django.db import router

GROUPS = {
    "batchadmin Viewer": ["view_jobinstance"],
    "batchadmin Operator": ["view_jobinstance", "operate_jobinstance"],
}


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
    for name, codenames in GROUPS.items():
        group, is_new = group_model.objects.using(using).get_or_create(name=name)
        if is_new:
            ours = permission_model.objects.using(using).filter(content_type__app_label="batchadmin")
            group.permissions.set(ours.filter(codename__in=codenames))
