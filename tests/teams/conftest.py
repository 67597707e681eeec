import pytest
from django.apps import apps
from django.contrib.auth.models import Group, User
from django.db.models.signals import post_migrate
from django.test import Client

from batchadmin import launch
from tests.console.conftest import no_workers, open_page  # noqa: F401
from tests.support import receipt


@pytest.fixture(autouse=True)
def own_home(settings, tmp_path, transactional_db):
    settings.BATCHADMIN_HOME = tmp_path / "home"


@pytest.fixture
def run(csv_file):
    def start(job, name, *numbers, **options):
        return launch(job, manifest_id=name, source=csv_file(*map(receipt, numbers), name=f"{name}.csv"), **options)

    return start


@pytest.fixture
def migrate():
    """All that `migrate` does once the tables are up to date."""
    config = apps.get_app_config("batchadmin")
    return lambda: post_migrate.send(config, app_config=config, verbosity=1, using="default", apps=apps)


@pytest.fixture
def member(migrate):
    """A logged-in client whose `user` has these roles, such as "payroll Operator"."""

    def make(*roles):
        migrate()
        user = User.objects.create(username=f"member{User.objects.count()}", is_staff=True)
        user.groups.set(Group.objects.get(name=f"batchadmin {role}") for role in roles)
        client = Client()
        client.force_login(user)
        client.user = user
        return client

    return make
