"""Builds and reaches the Maven project in peer/, which runs real Spring Batch."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote, urlencode
from zipfile import ZipFile

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from tests.missing import unavailable

VERSIONS = (5, 6)
PROJECT = Path(__file__).parents[2] / "peer"


def _classpath(version):
    """`version` is one of VERSIONS, or a release such as "6.0.1"."""
    options = [f"-P{str(version).partition('.')[0]}"]
    if version not in VERSIONS:
        options += [f"-Dbatch.version={version}", f"-Dpeer.folder={version}"]
    for program in ("java", "mvn"):
        if not shutil.which(program):
            unavailable(f"{program} is not installed")
    target, pom = PROJECT / "target" / str(version), PROJECT / "pom.xml"
    built = target / "built"
    with pom.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        changed = max(path.stat().st_mtime for path in [pom, *(PROJECT / "src").rglob("*")])
        if not built.exists() or built.stat().st_mtime < changed:
            subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", pom, *options, "compile"], check=True)
            built.touch()
    return [str(target / "classes"), *(target / "classpath").read_text().split(os.pathsep)]


def java(version):
    """The command up to the main class. The peer is built first, if its sources have changed."""
    classpath = os.pathsep.join(_classpath(version))
    return [shutil.which("java"), "-cp", classpath]


def jdbc_url(database_url, schema):
    parts = conninfo_to_dict(database_url)
    host, port = parts["host"], parts.get("port") or 5432
    options = {name: parts[name] for name in ("user", "password") if parts.get(name)} | {"currentSchema": schema}
    address = f"{host}:{port}"
    if host.startswith("/"):
        address = "localhost"
        options |= {
            "sslmode": "disable",
            "socketFactory": "org.newsclub.net.unix.AFUNIXSocketFactory$FactoryArg",
            "socketFactoryArg": f"{host}/.s.PGSQL.{port}",
        }
    return f"jdbc:postgresql://{address}/{quote(parts['dbname'])}?{urlencode(options, safe='/$')}"


def script(version, name):
    """One of the SQL files in Spring Batch's jar."""
    (jar,) = (path for path in _classpath(version) if Path(path).name.startswith("spring-batch-core-"))
    with ZipFile(jar) as archive:
        return archive.read(f"org/springframework/batch/core/{name}")


def create_repository(version, database_url, schema):
    """A new schema, with the tables that the jar's own script makes, and `counted` for the jobs to write to."""
    with psycopg.connect(database_url) as database:
        database.execute(sql.SQL("CREATE SCHEMA {0}; SET LOCAL search_path = {0}").format(sql.Identifier(schema)))
        database.execute(script(version, "schema-postgresql.sql"))
        database.execute("CREATE TABLE counted (name text, number bigint)")
