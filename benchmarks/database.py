import os
import sys

from psycopg.conninfo import conninfo_to_dict


def throwaway_url(command: str) -> str:
    url = os.environ.get("DATABASE_URL", "")
    if "batchadmin-pg-" not in str(conninfo_to_dict(url).get("host")):
        sys.exit(f"This overwrites tables, so run it as `{command}`, which starts its own PostgreSQL.")
    return url
