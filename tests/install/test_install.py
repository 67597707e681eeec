"""Installs the project into new virtual environments, outside the checkout, and uses it there by the docs."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from http.client import HTTPConnection
from http.cookiejar import CookieJar
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, Request, build_opener
from zoneinfo import ZoneInfo

import pytest

from tests.conftest import ROOT
from tests.docs.test_examples import blocks
from tests.support import HEADER, receipt, wait_for


class Installation:
    def __init__(self, venv):
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("BATCHADMIN", "DJANGO", "DATABASE", "PYTHON"))
        }
        self.environment = inherited | {"PATH": f"{venv}/bin{os.pathsep}{os.environ['PATH']}"}
        self.venv = venv

    def run(self, folder, command, code=0, **variables):
        options = {"cwd": folder, "env": self.environment | variables, "capture_output": True, "text": True}
        done = subprocess.run(shlex.split(command, comments=True), **options)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    @contextmanager
    def serving(self, folder, command, **variables):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        with subprocess.Popen([*command.split(), address], cwd=folder, env=self.environment | variables) as server:
            try:
                wait_for(lambda: is_listening(address))
                yield Visitor(f"http://{address}")
            finally:
                server.terminate()


def is_listening(address):
    with suppress(OSError), socket.create_connection(address.split(":")):
        return True


class Visitor:
    def __init__(self, site):
        self.site, self.opener = site, build_opener(HTTPCookieProcessor(CookieJar()))

    def get(self, address, data=None, **headers):
        with self.opener.open(Request(self.site + address, data, headers)) as answer:
            return answer.read().decode()

    def submit(self, address, action=None, **form):
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', self.get(address))[1]
        return self.get(action or address, urlencode({"csrfmiddlewaretoken": token, **form}).encode())

    def check_assets(self, page):
        assets = re.findall(r'(?:href|src)="(/static/[^"]+)"', page)
        assert len(assets) >= 4 and all(self.get(each) for each in assets)


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    installation, source = Installation(folder / "venv"), folder / "source"
    for name in installation.run(ROOT, "git ls-files --cached --others --exclude-standard").splitlines():
        if (ROOT / name).exists():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    subprocess.run([sys.executable, "-m", "venv", installation.venv], check=True)
    if request.param == "wheel":
        installation.run(folder, "pip wheel --quiet --no-deps ./source")
        (package,) = folder.glob("*.whl")
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m All"):
            installation.run(source, f"git {command}")
        package = f"git+{source.as_uri()}"
    installation.run(folder, f"pip install --quiet {package}")
    shutil.rmtree(source)
    assert not list(installation.venv.glob("lib/*/site-packages/jobs"))
    return installation


def test_the_tutorial_makes_a_site_and_restarts_a_job(installed, tmp_path):
    _, making, failing, restarting, serving = map(str.splitlines, blocks("docs/tutorial.md", "console"))
    installed.run(tmp_path, making[0])
    site = tmp_path / making[1].removeprefix("cd ")
    installed.run(site, making[2])
    assert "exists already" in installed.run(tmp_path, making[0], code=2)
    (site / "receipts.csv").write_text(blocks("docs/tutorial.md", "csv")[0])
    assert "line 4" in installed.run(site, failing[0], code=1)
    assert "resume at record 3" in installed.run(site, restarting[0])
    installed.run(site, restarting[1]), installed.run(site, failing[0], code=3)
    assert "Balanced" in installed.run(site, restarting[2])
    (site / "jobs/batch/totals.py").write_text(blocks("docs/tutorial.md", "python")[0])
    with (site / "jobs/batch/__init__.py").open("a") as imports:
        imports.write(blocks("docs/tutorial.md", "python")[1])
    assert "Leeds took 19.50" in installed.run(site, "python manage.py runjob store_total store=Leeds")

    installed.run(
        site, f"{serving[0]} --no-input --username=ops --email=ops@example.com", DJANGO_SUPERUSER_PASSWORD="x"
    )
    with installed.serving(site, f"{serving[1]} --bind") as visitor:
        visitor.check_assets(visitor.submit("/accounts/login/", username="ops", password="x"))
        assert "Resume" not in visitor.get("/") and "DAY-1" in visitor.get("/instances/1/")
    assert (site / "var/db.sqlite3").exists() and not (tmp_path / "var").exists()


def test_behind_tls_the_deployment_check_is_clean_and_plain_requests_are_turned_away(installed, tmp_path):
    variables = dict(line.split("=", 1) for line in blocks("docs/deploying.md", "sh")[0].splitlines())
    variables |= {"DATABASE_URL": "", "BATCHADMIN_HOME": str(tmp_path / "home")}
    (
        installed.run(tmp_path, "batchadmin init ."),
        installed.run("/", f"python {tmp_path}/manage.py migrate", **variables),
    )
    assert "no issues" in installed.run(tmp_path, "python manage.py check --deploy --fail-level=WARNING", **variables)
    with installed.serving("/", f"python {tmp_path}/manage.py serve --bind", **variables) as visitor:
        assert visitor.get("/health/") == "ok\n" and "Password" in visitor.get(
            "/accounts/login/", **{"X-Forwarded-Proto": "https"}
        )
        with closing(HTTPConnection(visitor.site.removeprefix("http://"))) as plain:
            plain.request("GET", "/accounts/login/")
            assert plain.getresponse().getheader("Location").startswith("https:")


HOST_SETTINGS = """
INSTALLED_APPS += ["jobs"]
AUTH_USER_MODEL = "jobs.Member"
TIME_ZONE = "America/St_Johns"
DATABASES["default"]["ATOMIC_REQUESTS"] = True
"""
HOST_MODELS = """
from django.contrib.auth.models import AbstractUser
from django.db import models

class Member(AbstractUser):
    email = models.EmailField(unique=True)
    USERNAME_FIELD, REQUIRED_FIELDS = "email", []

class Receipt(models.Model):
    receipt_id = models.CharField(max_length=20, unique=True)
    amount = models.DecimalField(max_digits=9, decimal_places=2)
    manifest_id = models.CharField(max_length=20)
"""
HOST_OPERATOR = """
from django.contrib.auth.models import Group
member = Member.objects.create_user("ops", "ops@example.com", "x", is_staff=True)
member.groups.add(Group.objects.get(name="batchadmin Operator"))
"""


def test_an_existing_project_adopts_it(installed, tmp_path):
    def append(name, text):
        with (tmp_path / name).open("a") as file:
            file.write(text)

    def manage(command, **arguments):
        return installed.run(tmp_path, f"python manage.py {command}", **arguments)

    installed.run(tmp_path, "django-admin startproject host ."), manage("startapp jobs")
    append("host/settings.py", HOST_SETTINGS + 'INSTALLED_APPS += ["batchadmin"]\n')
    append("jobs/models.py", HOST_MODELS), append("jobs/batch.py", blocks("README.md", "python")[0])
    settings, urls = blocks("docs/installing.md", "python")
    append("host/urls.py", urls)
    assert all(each in manage("check", code=1) for each in ("django_htmx", "LOGIN_URL", "IMMEDIATE"))
    append("host/settings.py", "INSTALLED_APPS.pop()\n" + settings)
    assert "no issues" in manage("check")
    manage("makemigrations jobs"), manage("migrate"), manage(f"shell -c {shlex.quote(HOST_OPERATOR)}")
    (tmp_path / "r.csv").write_text("\n".join([HEADER, receipt(1), receipt(2, "1.005")]))
    manage("runjob load_receipts manifest_id=M source=r.csv", code=1)

    with installed.serving(tmp_path, "python manage.py runserver --noreload") as visitor:
        page = visitor.submit("/admin/login/?next=/batch/", username="ops@example.com", password="x")
        visitor.check_assets(page)
        assert "America/St_Johns" in page and 'href="/batch/instances/1/"' in page
        visitor.submit("/batch/instances/1/plan/", "/batch/instances/1/restart/", **{":reject": "1", ":attempt": "1"})
        wait_for(lambda: json.loads(visitor.get("/batch/api/instances/1/"))["state"] == "COMPLETED")
        audit = visitor.get("/batch/audit/")
        stored, shown = re.search(r'<time datetime="(.+?)">(.+?)<', audit).groups()
        local = datetime.fromisoformat(stored).astimezone(ZoneInfo("America/St_Johns"))
        assert "ops@example.com" in audit and f"{local:%H:%M}" in shown
    assert (tmp_path / "var/logs/execution-2.log").exists()
