import secrets
from typing import Any

from django.contrib.auth.models import Permission, User
from django.core.management.base import BaseCommand, CommandError
from django.db.models import Q

from jobs import demo, demo_feed
from jobs.batch import nightly_receipts

OPERATOR = "demo-operator"
THINGS_TO_TRY = """
Things to try:
  A guided import   Under Jobs, launch import_payments with {first}
  A saved layout    Save the answers in that preview, then launch it with {second}
  Mending rejects   Open TILLS-12-20, download its rejects, mend the amounts and load them
  Downloads         TILLS-12-26 has a kept input, an export and an attachment
  An undo           Open TILLS-12-19-r2 and press Undo
  A bulk restart    Under Instances, tick "All matches that wait" and press Restart
  A schedule        Under Jobs, open nightly_receipts: skip its missing day, or backfill the week before it began
  Django admin      It is in the menu under your user name

"""


class Command(BaseCommand):
    help = "Runs jobs over made-up files, leaves one running, and gives a demo operator a new password."

    def handle(self, *args: Any, **options: Any) -> None:
        if nightly_receipts.schedule is None:
            raise CommandError("Set BATCHADMIN_DEMO=1, as `make demo` does, so that a sample job has a schedule.")
        self.stdout.write(f"Running {nightly_receipts.name}")
        demo_feed.bring_up_to_date(OPERATOR)
        for title, scene in demo.missing_scenes():
            self.stdout.write(f"Running {title}")
            scene()
        worker = demo.start_slow_import()
        self.stdout.write(THINGS_TO_TRY.format(first=demo.write_file_to_try(), second=demo.write_next_file()))
        self.stdout.write(f"Process {worker} goes on importing for some minutes; the console can stop it.")
        self.stdout.write(f"\nLogin:    {OPERATOR}\nPassword: {_reset_operator()}")


def _reset_operator() -> str:
    password = secrets.token_urlsafe(12)
    operator, _ = User.objects.get_or_create(username=OPERATOR, defaults={"is_staff": True})
    operator.set_password(password)
    operator.save()
    # An approver may not add users.
    to_operate = Q(content_type__app_label="batchadmin") & ~Q(codename__startswith="approve_")
    to_add_colleagues = Q(content_type__app_label="auth", codename__in=["add_user", "change_user", "view_group"])
    operator.user_permissions.set(Permission.objects.filter(to_operate | to_add_colleagues))
    return password
