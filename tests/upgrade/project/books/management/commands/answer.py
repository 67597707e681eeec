import io
import json
import sys

from django.apps import apps
from django.contrib.auth.models import User
from django.core.management import BaseCommand, call_command
from django.core.serializers.json import DjangoJSONEncoder
from django.test import Client


def manage(arguments):
    output = io.StringIO()
    try:
        call_command(*arguments, stdout=output)
    except SystemExit as exit:
        return exit.code, output.getvalue()
    return 0, output.getvalue()


def rows(model, fields, where):
    return list(apps.get_model(model).objects.filter(**where).order_by(*fields).values_list(*fields))


def create(model, values):
    apps.get_model(model).objects.create(**values)


def update(model, where, values):
    apps.get_model(model).objects.filter(**where).update(**values)


def delete(model, where):
    apps.get_model(model).objects.filter(**where).delete()


def pages(addresses):
    user, _ = User.objects.get_or_create(username="operator", is_superuser=True, is_staff=True)
    client = Client(SERVER_NAME="localhost")
    client.force_login(user)
    responses = [client.get(address) for address in addresses]
    return [(response.status_code, response.getvalue().decode()) for response in responses]


FUNCTIONS = {function.__name__: function for function in (manage, rows, create, update, delete, pages)}


class Command(BaseCommand):
    help = "Answers a line of JSON with a line of JSON, so that a test starts Django once and not for every command."

    def handle(self, *args, **options):
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            print(json.dumps(FUNCTIONS[name](*arguments), cls=DjangoJSONEncoder), flush=True)
