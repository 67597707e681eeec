"""The standalone site's Django admin, where a colleague is added together with a role."""

from django.contrib import admin
from django.contrib.auth.admin import UserAdmin
from django.contrib.auth.models import User

_ROLES = "A batchadmin Viewer can see everything in the console, and a batchadmin Operator can also act."


class ColleagueAdmin(UserAdmin):
    add_fieldsets = (*UserAdmin.add_fieldsets, ("Role", {"fields": ["groups", "is_staff"], "description": _ROLES}))


admin.site.site_header = admin.site.site_title = "batchadmin"
if admin.site.is_registered(User):  # unless the site's owner has swapped the user model
    admin.site.unregister(User)
    admin.site.register(User, ColleagueAdmin)
