"""The repository in Django admin: all of it can be searched, and none of it edited."""

from batchadmin.admin.tables import register_tables

register_tables()
