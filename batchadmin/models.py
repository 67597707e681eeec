"""Where Django, and your own queries, find the job repository's models."""

from batchadmin.repository.models import *  # noqa: F403
