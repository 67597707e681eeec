"""The standalone site's Django admin, where a colleague is added together with a role."""

from typing import Any

from django.contrib import admin
from django.contrib.auth.admin import UserAdmin
from django.contrib.auth.models import Group, Permission, User
from django.db.models import Q, QuerySet
from django.http import HttpRequest

from batchadmin.groups import group_name
from batchadmin.teams import NO_TEAM, Right, codename

_ROLES = (
    "A batchadmin Viewer can see the jobs that have no team, and a batchadmin Operator can also act on them. "
    "Only a superuser can give an Approver's role or a team's."
)


def _open_roles() -> QuerySet[Group]:
    """The Viewer and Operator groups, except one to which the site has added a team's or an approver's permission."""
    guarded = Permission.objects.filter(
        Q(codename__contains="_team_") | Q(codename=codename(Right.APPROVE, NO_TEAM)),
        content_type__app_label="batchadmin",
    )
    names = [group_name(role, NO_TEAM) for role in ("Viewer", "Operator")]
    return Group.objects.filter(name__in=names).exclude(permissions__in=guarded)


def _could_approve_own_run(request: HttpRequest) -> bool:
    """An approver who chose an operator's password could launch as that operator."""
    approve = f"batchadmin.{codename(Right.APPROVE, NO_TEAM)}"
    return not request.user.is_superuser and request.user.has_perm(approve)


def _may_manage(request: HttpRequest, user: Any) -> bool:
    """Whoever can set a user's password can act as that user, so only a superuser may manage one with other rights."""
    if user is None or request.user.is_superuser:
        return True
    return not (
        user.is_superuser or user.user_permissions.exists() or user.groups.exclude(pk__in=_open_roles()).exists()
    )


class ColleagueAdmin(UserAdmin):
    """Someone who may add colleagues can hand out two of the console's roles, and no more than that."""

    add_fieldsets = (*UserAdmin.add_fieldsets, ("Role", {"fields": ["groups", "is_staff"], "description": _ROLES}))

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return [] if request.user.is_superuser else ["is_superuser", "user_permissions"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return super().has_add_permission(request) and not _could_approve_own_run(request)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        if _could_approve_own_run(request):
            return False
        return super().has_change_permission(request, obj) and _may_manage(request, obj)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_delete_permission(request, obj) and _may_manage(request, obj)

    def formfield_for_manytomany(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name == "groups" and not request.user.is_superuser:
            kwargs["queryset"] = _open_roles()
        return super().formfield_for_manytomany(db_field, request, **kwargs)


admin.site.site_header = admin.site.site_title = "batchadmin"
if admin.site.is_registered(User):  # unless the site's owner has swapped the user model
    admin.site.unregister(User)
    admin.site.register(User, ColleagueAdmin)
