"""Every row that refers to a row is found before that row is deleted."""

import uuid
from datetime import date

import pytest
from django.contrib.admin.models import ADDITION, LogEntry
from django.contrib.contenttypes.fields import GenericForeignKey
from django.contrib.contenttypes.models import ContentType
from django.db import connection, connections, models, router
from django.test.utils import CaptureQueriesContext

from batchadmin.items.tables import references
from batchadmin.items.tables.references import Reference, References
from tests.sandbox.models import Sale, Shop
from tests.tables import sql


def without_table(name, sibling, base=models.Model, meta=None, **fields):
    options = type("Meta", (), {"app_label": "made", "apps": sibling._meta.apps, **(meta or {})})
    return type(name, (base,), {"__module__": __name__, "Meta": options, **fields})


def found(model, *keys):
    return sorted(References(model).to([key if isinstance(key, tuple) else (key,) for key in keys]), key=repr)


def reference(key, referrer):
    return Reference((key,), referrer._meta.db_table, (referrer.pk,))


@pytest.fixture
def target(make_model):
    model = make_model(code=models.CharField(max_length=9, unique=True))
    model.objects.bulk_create([model(id=number, code=f"c{number}") for number in (1, 2, 3)])
    return model


@pytest.fixture
def raw_sql(target):
    """Creates the table `loose`, or a view of that name."""
    kinds = []

    def run(create, *statements):
        kinds.append(create.split()[1])
        sql(create, *statements)

    yield run
    sql(f"DROP {kinds[0]} loose")


@pytest.fixture
def make_note(make_model):
    def make(object_id):
        return make_model(
            content_type=models.ForeignKey(ContentType, models.CASCADE, related_name="+"),
            object_id=object_id,
            about=GenericForeignKey(for_concrete_model=False),
        )

    yield make
    ContentType.objects.clear_cache()
    sql("DELETE FROM django_admin_log")


@pytest.mark.parametrize("kind", [models.ForeignKey, models.OneToOneField])
@pytest.mark.parametrize(
    "options",
    [
        {"on_delete": models.CASCADE},
        {"on_delete": models.SET_NULL, "related_name": "+"},
        {"on_delete": models.DO_NOTHING, "db_constraint": False},
        {"on_delete": models.PROTECT, "to_field": "code"},
    ],
)
def test_a_relation_is_found_once(make_model, target, kind, options):
    referring = make_model(to=kind(target, null=True, **options))
    _, second, _ = (referring.objects.create(to=row) for row in (None, *target.objects.filter(pk__gt=1).order_by("pk")))
    assert found(target, 1, 2, 2) == [reference(2, second)]
    assert found(target) == []
    assert not References(target).refers_to_itself


def test_proxies_children_and_soft_deleted_rows_count(make_model, target):
    class Visible(models.Manager):
        def get_queryset(self):
            return super().get_queryset().none()

    proxy = without_table("Proxy", target, target, {"proxy": True})
    hidden = make_model(to=models.ForeignKey(proxy, models.CASCADE, db_constraint=False), objects=Visible())
    child = without_table("Child", target, target)
    with connection.schema_editor() as editor:
        editor.create_model(child)
    try:
        expected = [reference(1, hidden.objects.create(to_id=1)), reference(4, child.objects.create(id=4, code="c4"))]
        assert found(target, 1, 4) == found(proxy, 1, 4) == expected
    finally:
        sql(f"DROP TABLE {child._meta.db_table}")


def test_both_sides_of_a_many_to_many_field_are_referred_to(make_model, target):
    owner = make_model(targets=models.ManyToManyField(target, db_constraint=False))
    link = owner.targets.through
    row = link.objects.create(
        **{owner._meta.model_name: owner.objects.create(id=7), f"{target._meta.model_name}_id": 2}
    )
    assert found(target, 1, 2) == [reference(2, row)]
    assert found(owner, 7) == [reference(7, row)]


def test_a_table_that_refers_to_itself(db):
    top = Shop.objects.create(code="top")
    branch = Shop.objects.create(code="low", parent=top)
    assert found(Shop, top.pk, branch.pk) == [reference(top.pk, branch)]
    assert References(Shop).refers_to_itself
    assert not References(Sale).refers_to_itself


@pytest.mark.parametrize(
    ("key_field", "key", "id_field"),
    [
        (models.IntegerField, 5, models.PositiveIntegerField),
        (models.IntegerField, 5, models.TextField),
        (models.UUIDField, uuid.UUID(int=2**100), models.TextField),
        (models.UUIDField, uuid.UUID(int=2**100), models.UUIDField),
    ],
)
def test_a_generic_foreign_key_is_found(make_model, make_note, admin_user, key_field, key, id_field):
    model = make_model(id=key_field(primary_key=True))
    proxy = without_table("Proxy", model, model, {"proxy": True})
    note = make_note(id_field())
    make_note(models.IntegerField())  # which cannot hold every key
    row = model.objects.create(id=key)
    notes = [note.objects.create(about=row), note.objects.create(about=proxy.objects.get())]
    note.objects.create(content_type=ContentType.objects.get_for_model(Shop), object_id=key)
    LogEntry.objects.create(user=admin_user, content_type=notes[0].content_type, object_id=key, action_flag=ADDITION)
    assert found(model, key) == [reference(key, each) for each in notes]


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_a_model_on_another_database_is_asked_there(target, monkeypatch):
    far = without_table(
        "Far", target, to=models.ForeignKey(target, models.CASCADE, to_field="code", db_constraint=False)
    )

    class ReadOnly:
        def db_for_read(self, model, **hints):
            return "other" if model is far else None

        def db_for_write(self, model, **hints):
            if model is far:
                raise PermissionError

    with connections["other"].schema_editor() as editor:
        editor.create_model(far)
    row = far.objects.using("other").create(to_id="c2")
    monkeypatch.setattr(router, "routers", [ReadOnly()])
    try:
        assert found(target, 1, 2) == [reference(2, row)]
    finally:
        with connections["other"].schema_editor() as editor:
            editor.delete_model(far)


def test_an_unmanaged_model_counts_if_it_has_a_table(target, raw_sql):
    for name in ("loose", "absent"):
        meta = {"managed": False, "db_table": name}
        without_table(name, target, meta=meta, to=models.ForeignKey(target, models.DO_NOTHING))
    raw_sql("CREATE TABLE loose (id integer PRIMARY KEY, to_id integer)", "INSERT INTO loose VALUES (8, 2)")
    assert found(target, 1, 2) == [Reference((2,), "loose", (8,))]


def test_a_view_refers_to_nothing(target, raw_sql):
    meta = {"managed": False, "db_table": "loose"}
    without_table("Report", target, meta=meta, to=models.ForeignKey(target, models.DO_NOTHING))
    raw_sql(f"CREATE VIEW loose AS SELECT id, id AS to_id FROM {target._meta.db_table}")
    assert found(target, 1) == []


@pytest.mark.parametrize(("kind", "columns", "value"), [("bigint", "", "2"), ("varchar(9)", "(code)", "'c2'")])
def test_a_foreign_key_that_only_the_database_knows(target, raw_sql, kind, columns, value):
    raw_sql(
        f'CREATE TABLE loose (id integer, "To" {kind} REFERENCES {target._meta.db_table} {columns} ON DELETE CASCADE)',
        f"INSERT INTO loose VALUES (8, {value}), (9, {value}), (10, NULL)",
    )
    assert found(target, 1, 2) == [Reference((2,), "loose", None)]
    without_table("Loose", target, meta={"managed": False, "db_table": "loose"})
    assert found(target, 1, 2) == [Reference((2,), "loose", (8,)), Reference((2,), "loose", (9,))]


def test_composite_keys_on_both_sides(make_model):
    def key_fields():
        return {"pk": models.CompositePrimaryKey("day", "code"), "day": models.DateField(), "code": models.UUIDField()}

    model = make_model(**key_fields())
    relation = models.ForeignObject(model, models.CASCADE, from_fields=["day", "code"], to_fields=["day", "code"])
    referring = make_model(**key_fields(), to=relation)
    keys = [(date(2026, 1, 1), uuid.UUID(int=number)) for number in (1, 2)]
    model.objects.bulk_create([model(pk=key) for key in keys])
    referring.objects.create(pk=keys[1])
    assert found(model, *keys) == [Reference(keys[1], referring._meta.db_table, keys[1])]


@pytest.mark.parametrize("is_generic", [False, True])
def test_many_referrers_are_read_a_page_at_a_time(make_model, make_note, target, monkeypatch, is_generic):
    monkeypatch.setattr(references, "PAGE_SIZE", 3)
    if is_generic:
        referring = make_note(models.IntegerField())
    else:
        referring = make_model(about=models.ForeignKey(target, models.CASCADE))
    rows = [referring.objects.create(about=target.objects.get(pk=1 + number % 2)) for number in range(9)]
    assert found(target, 1, 2) == sorted((reference(row.about.pk, row) for row in rows), key=repr)

    finder = References(target)
    assert list(finder.to([(3,)])) == []
    with CaptureQueriesContext(connection) as queries:
        next(finder.to([(number,) for number in range(5000)]))
    assert len(queries) == 2
