"""Real Spring Batch at work in an attached repository."""

import subprocess
from itertools import count

import psycopg
import pytest

from tests.spring import peer

ZONE = "Asia/Kathmandu"
_schemas = count()


class Jvm:
    """A new repository, attached as `java`, and the processes that work in it."""

    def __init__(self, version, url):
        self.url, self.schema, self.processes = url, f"spring_{next(_schemas)}", []
        peer.create_repository(version, url, self.schema)
        self.java = [*peer.java(version), f"-Duser.timezone={ZONE}", "-XX:TieredStopAtLevel=1"]
        self.main = ["peer.Operated", peer.jdbc_url(url, self.schema)]
        restart = [*self.java, *self.main, "{job}", "{parameters}"]
        self.setting = {"url": url, "schema": self.schema, "time_zone": ZONE, "actions": True, "restart": restart}

    def start(self, *arguments, flags=()):
        self.processes.append(subprocess.Popen([*self.java, *flags, *self.main, *arguments], stderr=subprocess.DEVNULL))
        return self.processes[-1]

    def run(self, *arguments, flags=()):
        return self.start(*arguments, flags=flags).wait(120)

    def sql(self, statement, *values):
        with psycopg.connect(self.url, options=f"-c search_path={self.schema},public", autocommit=True) as database:
            cursor = database.execute(statement, values or None)
            return [row[0] for row in cursor] if cursor.description else None

    @property
    def counted(self):
        return self.sql("SELECT number FROM counted ORDER BY 1")


only_6 = pytest.mark.parametrize("jvm", [6], indirect=True)
SLOW = ["count", "count=150,java.lang.Long,true", "pause=60,java.lang.Long,false"]


def post(console, instance, action, **form):
    page = f"/spring/java/instances/{instance}/"
    seen = console.get(page).context["history"].activity
    return console.post(f"{page}{action}/", {"seen": seen, **form}, follow=True).text
