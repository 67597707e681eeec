"""Models and tables that exist for one test, and the custom fields that they use."""

import base64
import itertools
import os
from contextlib import contextmanager
from decimal import Decimal

import pytest
from django.apps import apps
from django.apps.registry import Apps
from django.db import connection, models
from django.db.models.expressions import Col

from batchadmin import ChunkStep, ModelWriter, launch
from batchadmin.models import Reject
from tests.support import make_job, reader_of

ON_POSTGRESQL = connection.vendor == "postgresql"
_numbers = itertools.count()


@pytest.fixture
def make_model(transactional_db):
    """Takes the model's fields and methods, and creates its table."""
    registry, made = Apps(), []

    def make(meta=None, **attributes):
        options = type("Meta", (), {"app_label": "made", "apps": registry, **(meta or {})})
        model = type(f"Row{next(_numbers)}", (models.Model,), {"__module__": __name__, "Meta": options, **attributes})
        with connection.schema_editor() as editor:
            editor.create_model(model)
        made.append(model)
        return model

    yield make
    with connection.schema_editor() as editor:
        for model in reversed(made):
            editor.delete_model(model)


def sql(*statements):
    """The rows of the last one."""
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
        return cursor.fetchall() if cursor.description else None


def column(model, name="value"):
    """As the table holds it, untouched by the field."""
    return [value for (value,) in sql(f"SELECT CAST({name} AS text) FROM {model._meta.db_table} ORDER BY 1")]


def write(model, items, key=None, update=(), save=None, **options):
    writer = ModelWriter(model, key=key, update=update, save=save)
    return launch(make_job(ChunkStep("load", reader=reader_of(items), writer=writer)), **options)


def rejects(result, *names):
    rows = Reject.objects.filter(step__job_execution=result.execution).order_by("record")
    return list(rows.values_list(*names or ["record"], flat=len(names) < 2))


def all_that_batchadmin_stores():
    ours = apps.get_app_config("batchadmin").get_models()
    return repr([list(model.objects.values()) for model in ours])


def add_trigger(model, when, on_postgresql, on_sqlite, condition="NEW.value = 2", kind="", timing=""):
    table = model._meta.db_table
    if ON_POSTGRESQL:
        sql(
            f"CREATE OR REPLACE FUNCTION {table}_run() RETURNS trigger LANGUAGE plpgsql "
            f"AS $$ BEGIN {on_postgresql}; RETURN NEW; END $$",
            f"CREATE {kind} TRIGGER {table}_trigger {when} ON {table} {timing} "
            f"FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION {table}_run()",
        )
    else:
        sql(f"CREATE TRIGGER {table}_trigger {when} ON {table} WHEN {condition} BEGIN {on_sqlite}; END")


@contextmanager
def as_plain_role(*grants):
    """This connection acts as a role that owns nothing, and may use every table and batchadmin's sequences."""
    role = f"importer_{os.getpid()}"
    sequences = sql("SELECT sequencename FROM pg_sequences WHERE sequencename LIKE 'batch%'")
    sql(
        f"CREATE ROLE {role}",
        f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}",
        f"GRANT ALL ON SEQUENCE {', '.join(name for (name,) in sequences)} TO {role}",
        *(f"GRANT {grant} TO {role}" for grant in grants),
        f"SET ROLE {role}",
    )
    try:
        yield
    finally:
        sql("RESET ROLE", f"DROP OWNED BY {role}", f"DROP ROLE {role}")


class LowerCaseField(models.CharField):
    def get_prep_value(self, value):
        return value and super().get_prep_value(value).lower()


class UpperCaseField(models.CharField):
    def to_python(self, value):
        return value and super().to_python(value).replace(" ", "").upper()


class ScrambledField(models.TextField):
    """Stands for encryption in Python that always gives one text for one value."""

    def get_prep_value(self, value):
        return value and base64.b64encode(value.encode()).decode()

    def from_db_value(self, value, expression, connection):
        return value and base64.b64decode(value).decode()


class SaltedField(ScrambledField):
    """Stands for encryption that adds random bytes."""

    def get_prep_value(self, value):
        return value and super().get_prep_value(os.urandom(4).hex() + value)

    def from_db_value(self, value, expression, connection):
        return value and super().from_db_value(value, expression, connection)[8:]


class BytesField(models.TextField):
    """Stands for encryption in `get_db_prep_save`, into a binary column."""

    def get_internal_type(self):
        return "BinaryField"

    def get_db_prep_save(self, value, connection):
        return value and connection.Database.Binary(value.encode()[::-1])

    def from_db_value(self, value, expression, connection):
        return value and bytes(value)[::-1].decode()


class SqlScrambledField(models.TextField):
    """Stands for encryption in SQL, in a way that both databases have."""

    def get_placeholder(self, value, compiler, connection):
        return "replace(replace(%s, 'e', '~'), 'a', '^')"

    def from_db_value(self, value, expression, connection):
        return value and value.replace("~", "e").replace("^", "a")


class _Decrypted(Col):
    def as_sql(self, compiler, connection):
        sql, parameters = super().as_sql(compiler, connection)
        return f"pgp_sym_decrypt({sql}, 'key')", parameters


class PgcryptoField(models.TextField):
    def db_type(self, connection):
        return "bytea"

    def get_placeholder(self, value, compiler, connection):
        return "pgp_sym_encrypt(%s, 'key')"

    def get_col(self, alias, output_field=None):
        return _Decrypted(alias, self, output_field)


class Money:
    """It has no `__eq__`, and no spelling in JSON."""

    def __init__(self, amount):
        self.amount = Decimal(amount)


class CentsField(models.Field):
    def db_type(self, connection):
        return "bigint"

    def to_python(self, value):
        return value if isinstance(value, Money | None) else Money(value)

    def get_prep_value(self, value):
        return value and int(self.to_python(value).amount * 100)

    def from_db_value(self, value, expression, connection):
        return value and Money(Decimal(value) / 100)


class FixedWidthField(LowerCaseField):
    def db_type(self, connection):
        return f"char({self.max_length})"
