"""The standalone site's Django admin, where a colleague is added together with a role."""

from typing import Any

from django.contrib import admin
from django.contrib.auth.admin import UserAdmin
from django.contrib.auth.models import Group, User
from django.http import HttpRequest

from batchadmin.groups import group_names

_ROLES = "A batchadmin Viewer can see everything in the console, and a batchadmin Operator can also act."


class ColleagueAdmin(UserAdmin):
    """Someone who may add colleagues can hand out the console's roles, and no more than that."""

    add_fieldsets = (*UserAdmin.add_fieldsets, ("Role", {"fields": ["groups", "is_staff"], "description": _ROLES}))

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return [] if request.user.is_superuser else ["is_superuser", "user_permissions"]

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Setting a user's password would give all that they may do."""
        is_allowed = super().has_change_permission(request, obj)
        if obj is None or request.user.is_superuser:
            return is_allowed
        has_more_than_a_role = (
            obj.is_superuser or obj.user_permissions.exists() or obj.groups.exclude(name__in=group_names()).exists()
        )
        return is_allowed and not has_more_than_a_role

    def formfield_for_manytomany(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name == "groups" and not request.user.is_superuser:
            kwargs["queryset"] = Group.objects.filter(name__in=group_names())
        return super().formfield_for_manytomany(db_field, request, **kwargs)


admin.site.site_header = admin.site.site_title = "batchadmin"
if admin.site.is_registered(User):  # unless the site's owner has swapped the user model
    admin.site.unregister(User)
    admin.site.register(User, ColleagueAdmin)
