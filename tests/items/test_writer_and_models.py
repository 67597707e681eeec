"""A model's own behaviour, with `save=True` and `save=False`, and a ModelWriter among the job's own code."""

from decimal import Decimal

import pytest
from django.core import checks
from django.core.exceptions import ValidationError
from django.db import models, transaction
from django.db.models import signals

from batchadmin import (
    ChunkStep,
    CsvReader,
    InvalidJobDefinition,
    JobStep,
    ModelWriter,
    RecordConflict,
    launch,
    register,
)
from batchadmin.engine.corrections.before_launch import Planning
from batchadmin.engine.launch.validation import validate_launch
from batchadmin.engine.request import LaunchRequest
from batchadmin.models import Amendment, JobInstance
from batchadmin.reconciliation.balance import balance_of
from batchadmin.testing import assert_restartable
from tests.sandbox.models import Entry
from tests.support import Faulty, deployed, entries, file_job, make_job, reader_of
from tests.tables import column, rejects, write

pytestmark = pytest.mark.django_db(transaction=True)


class Shouting(models.CharField):
    def pre_save(self, instance, add):
        setattr(instance, self.attname, getattr(instance, self.attname).upper())
        return getattr(instance, self.attname)


def shout_in_save(self, **keywords):
    self.code, self.value = self.code.upper(), self.value.upper()
    models.Model.save(self, **keywords)


def shout_in_clean(self):
    self.code, self.value = self.code.upper(), self.value.upper()


def shout_in_receiver(instance, **keywords):
    shout_in_clean(instance)


def text_fields(kind=models.CharField):
    return {
        "code": kind(max_length=9, unique=True),
        "value": kind(max_length=9),
        "origin": models.CharField(max_length=9, blank=True),
    }


@pytest.fixture(params=["save", "clean", "pre_save", "receiver"])
def shouting(request, make_model):
    """A model that stores its text in capitals, in each of the ways that Django offers."""
    if request.param == "pre_save":
        return make_model(**text_fields(Shouting))
    methods = {"save": {"save": shout_in_save}, "clean": {"clean": shout_in_clean}}.get(request.param, {})
    model = make_model(**text_fields(), **methods)
    if request.param == "receiver":
        signals.pre_save.connect(shout_in_receiver, sender=model)
        request.addfinalizer(lambda: signals.pre_save.disconnect(shout_in_receiver, sender=model))
    return model


def items(*pairs):
    return [dict(zip(("code", "value"), pair.split("="), strict=True)) for pair in pairs]


def importer(model, writer=None, **arguments):
    writer = writer or ModelWriter(model, key="code", provenance="origin", save=True)
    return file_job(ChunkStep("load", reader=CsvReader(model), writer=writer, **arguments))


@pytest.fixture
def source(csv_file):
    return lambda *lines: csv_file(*lines, header="code,value")


def plan_of(job, **parameters):
    (effect,) = validate_launch(LaunchRequest.from_python(job, **parameters), Planning()).findings.effects
    return effect.shown_counts


def test_a_model_with_behaviour_of_its_own_is_refused_until_the_author_chooses(shouting):
    job = register(make_job(ChunkStep("load", reader=reader_of(items("a=x")), writer=ModelWriter(shouting))))
    for launched in (job, make_job(JobStep("child", job))):
        with pytest.raises(InvalidJobDefinition, match=r"would skip .* save=True .* save=False"):
            launch(launched)
    assert not JobInstance.objects.exists()
    assert [(each.id, each.is_serious()) for each in checks.run_checks(tags=["batchadmin"])] == [
        ("batchadmin.W002", False)
    ]

    write(shouting, items("a=x"), save=False)
    write(shouting, items("b=y"), save=True)
    assert list(shouting.objects.order_by("pk").values_list("code", "value")) == [("a", "x"), ("B", "Y")]


def test_options_that_only_full_clean_enforces_need_the_choice_too(make_model):
    parent = make_model(active=models.BooleanField())
    retired = parent.objects.create(active=False)
    model = make_model(parent=models.ForeignKey(parent, models.CASCADE, limit_choices_to={"active": True}))
    with pytest.raises(InvalidJobDefinition, match="the limit_choices_to of parent"):
        write(model, [{"parent": retired}])
    assert rejects(write(model, [{"parent": retired}], save=True, max_rejects=1)) == [1]


def test_djangos_own_methods_and_receivers_for_every_model_do_not_count(make_model, request):
    def receiver(**keywords):
        pass

    signals.post_save.connect(receiver)
    request.addfinalizer(lambda: signals.post_save.disconnect(receiver))
    model = make_model(**text_fields(), at=models.DateTimeField(auto_now=True), scan=models.FileField(blank=True))
    assert write(model, items("a=x")).status == "COMPLETED"


@pytest.mark.parametrize("save", [False, True])
def test_adding_the_choice_leaves_a_half_done_instance_restartable(make_model, source, save):
    model, fault = make_model(**text_fields()), Faulty(lambda item, run: item, lambda item, run: item["code"] == "b")
    job = importer(model, ModelWriter(model, key="code"), processor=fault)
    assert launch(job, source=source("a,x", "b,y"), chunk_size=1).status == "FAILED"

    model.clean = shout_in_clean
    with pytest.raises(InvalidJobDefinition):
        launch(job)
    step = ChunkStep("load", reader=CsvReader(model), writer=ModelWriter(model, key="code", save=save))
    assert launch(deployed(job, steps=[step])).status == "COMPLETED"
    assert set(column(model)) == {"x", "Y" if save else "y"}


@pytest.mark.parametrize("chunk_size", [1, 9])
def test_a_record_is_compared_as_the_model_would_save_it(shouting, chunk_size):
    result = write(
        shouting, items("a=x", "A=x", "a=y", "b=z"), key="code", save=True, chunk_size=chunk_size, max_rejects=1
    )
    assert (result.steps[0].written, result.steps[0].present) == (2, 1)
    assert rejects(result, "record", "reason") == [(3, "code 'A' already has value 'X', not 'Y'")]
    assert column(shouting) == ["X", "Z"]


def test_a_correction_saves_only_the_rows_that_change(shouting, source, request):
    saved = []

    def note(instance, created, **keywords):
        saved.append((instance.code, created))

    signals.post_save.connect(note, sender=shouting)
    request.addfinalizer(lambda: signals.post_save.disconnect(note, sender=shouting))
    job = importer(shouting)
    launch(job, source=source("a,x", "b,y", "c,z"))
    saved.clear()

    correction = {"manifest_id": "N", "corrects": "M", "source": source("a,x", "b,w", "d,v")}
    assert plan_of(job, **correction) == {"added": 1, "changed": 1, "unchanged": 1, "missing": 1}
    with pytest.raises(RecordConflict, match="value 'Y' to 'W'"):
        launch(job, **correction)
    assert (saved, column(shouting)) == ([], ["X", "Y", "Z"])

    result = launch(job, amend=True, missing="keep", **correction)
    assert (saved, column(shouting)) == ([("B", False), ("D", True)], ["V", "W", "X", "Z"])
    assert list(Amendment.objects.order_by("pk").values_list("kind", "key")) == [("missing", "C"), ("amended", "B")]
    assert balance_of(result.instance).balanced


def test_a_rejected_record_leaves_nothing_that_its_save_wrote_and_no_other_is_saved_twice(make_model):
    saves, committed = [], []

    def save(self, **keywords):
        saves.append(self.value)
        Entry.objects.create(number=self.value)
        transaction.on_commit(lambda: committed.append(self.value))
        if self.value == 3:
            raise ValidationError({"value": "Not three."})
        if self.value != 4:
            models.Model.save(self, **keywords)

    def clean(self):
        if self.value == 2:
            raise ValidationError("Not two.")

    model = make_model(value=models.IntegerField(), save=save, clean=clean)
    result = write(model, [{"value": value} for value in range(1, 6)], save=True, max_rejects=3)

    assert rejects(result, "record", "reason")[:2] == [(2, "Not two"), (3, "value: Not three")]
    assert "save() dropped it" in rejects(result, "reason")[2]
    assert (saves, entries(), committed, column(model)) == ([1, 3, 4, 5], [1, 5], [1, 5], ["1", "5"])


def test_another_error_in_save_fails_the_step_unless_it_is_skipped(make_model):
    def save(self, **keywords):
        self.share = 6 // self.value
        models.Model.save(self, **keywords)

    model = make_model(value=models.IntegerField(), share=models.IntegerField(blank=True), save=save)
    step = {"reader": reader_of([{"value": value} for value in (1, 0, 2)]), "writer": ModelWriter(model, save=True)}
    assert launch(make_job(ChunkStep("load", **step)), max_rejects=1).error.type == "ZeroDivisionError"
    assert rejects(launch(make_job(ChunkStep("load", **step, skip=ZeroDivisionError)), max_rejects=1)) == [2]
    assert column(model, "share") == ["3", "6"]


def test_a_file_needs_no_column_for_what_save_fills_in_and_history_has_all_that_it_changed(make_model, csv_file):
    def save(self, **keywords):
        self.gross = self.net * 2
        models.Model.save(self, **keywords)

    money = {"max_digits": 5, "decimal_places": 2}
    model = make_model(
        code=models.CharField(max_length=9, unique=True),
        net=models.DecimalField(**money),
        gross=models.DecimalField(**money, blank=True),
        save=save,
    )
    job = importer(model, ModelWriter(model, key="code", update="net", save=True))
    launch(job, source=csv_file("a,1.00", header="code,net"))
    launch(job, manifest_id="N", source=csv_file("a,2.00", header="code,net"))

    change = Amendment.objects.get()
    assert (model.objects.get().gross, change.before) == (Decimal(4), '{"code":"a","net":"1.00","gross":"2.00"}')


def test_saving_survives_a_crash_at_each_commit(shouting, source):
    parameters = {"source": source("a,x", "b,y", "A,x", "c,z"), "chunk_size": 2}
    assert assert_restartable(importer(shouting), parameters, observe=lambda: column(shouting)) == 2


class Noting(ModelWriter):
    def __call__(self, items, run):
        for item in items:
            item["value"] += "!"
            Entry.objects.create(number=len(item["code"]))
        super().__call__(items, run)


def test_a_subclass_may_change_items_and_write_but_a_preview_never_commits(make_model, source):
    model = make_model(**text_fields())
    job = importer(model, Noting(model, key="code", provenance="origin"))
    launch(job, source=source("a,x", "a,y"), max_rejects=1)
    assert (column(model), entries()) == (["x!"], [1])

    assert plan_of(job, manifest_id="N", corrects="M", source=source("a,z", "bb,y"))["changed"] == 1
    assert (column(model), entries()) == (["x!"], [1])


def test_a_preview_does_not_commit_what_a_reader_writes(make_model, source):
    def read(run, cursor):
        Entry.objects.create(number=1)
        yield items("a=x")[0], 1

    model = make_model(**text_fields())
    job = file_job(ChunkStep("load", reader=read, writer=ModelWriter(model, key="code", provenance="origin")))
    launch(job, source=source("1"))
    assert (plan_of(job, manifest_id="N", corrects="M", source=source("2"))["unchanged"], entries()) == (1, [1])


def test_a_writer_that_a_function_calls_is_checked_and_cannot_pass_over_amend(make_model, source):
    def through_a_function(model):
        writer = ModelWriter(model, key="code", provenance="origin")
        return importer(model, lambda items, run: writer(items, run), replay_safe=True)

    unchecked = through_a_function(make_model(**text_fields(), clean=shout_in_clean))
    assert "save=True" in launch(unchecked, source=source("a,x")).error.message

    job = through_a_function(model := make_model(**text_fields()))
    assert launch(job, source=source("a,x")).status == "COMPLETED"
    failed = launch(job, manifest_id="N", corrects="M", amend=True, source=source("a,y"), max_rejects=9)
    assert "make it the step's writer" in failed.error.message

    assert launch(deployed(job, steps=importer(model).steps), manifest_id="N").steps[0].amended == 1
    assert column(model) == ["y"]


def test_an_update_does_not_run_what_save_does_only_for_a_new_row(make_model):
    calls = []

    def save(self, **keywords):
        calls.append(self._state.adding)
        if self._state.adding:
            self.value = "new"
        models.Model.save(self, **keywords)

    model = make_model(**text_fields(), save=save)
    model.objects.create(code="a")
    result = write(model, items("a=paid"), key="code", update="value", save=True)
    assert (result.steps[0].amended, column(model), calls) == (1, ["paid"], [True, False])


def test_a_row_is_found_by_the_key_that_save_makes_although_another_field_is_unique(make_model, csv_file):
    model = make_model(**text_fields(), badge=models.IntegerField(unique=True), save=shout_in_save)
    job = importer(model)
    launch(job, source=csv_file("a,x,1", "b,y,2", header="code,value,badge"))
    source = csv_file("a,x,1", "b,z,2", header="code,value,badge")
    (step,) = launch(job, manifest_id="N", corrects="M", amend=True, source=source).steps
    assert (step.present, step.amended, column(model)) == (1, 1, ["X", "Z"])


def test_a_partial_update_that_save_makes_no_change_of_is_present(make_model):
    model = make_model(**text_fields(), badge=models.IntegerField(), save=shout_in_save)
    model.objects.create(code="A", value="X", badge=1)
    assert write(model, items("A=x", "a=x"), key="code", update="value", save=True).steps[0].present == 2


def test_a_save_may_save_twice(make_model):
    def save(self, **keywords):
        models.Model.save(self, **keywords)
        self.value = f"INV-{self.pk}"
        models.Model.save(self, **keywords)

    model = make_model(**text_fields(), save=save)
    write(model, [{"id": 7, "code": "a", "value": "x"}], key="code", save=True)
    assert column(model) == ["INV-7"]


def test_a_primary_key_that_save_makes_does_not_overwrite_another_row(make_model):
    def save(self, **keywords):
        self.slug = self.value.lower()
        models.Model.save(self, **keywords)

    slug = models.CharField(primary_key=True, max_length=9, blank=True)
    model = make_model(slug=slug, **text_fields(), save=save)
    result = write(model, items("a=X", "b=x"), key="code", save=True, max_rejects=1)
    assert (rejects(result), column(model, "code")) == ([2], ["a"])


def test_a_change_that_save_leaves_out_is_rejected(make_model):
    def save(self, **keywords):
        models.Model.save(self, **keywords, update_fields=None if self._state.adding else ["origin"])

    model = make_model(**text_fields(), save=save)
    model.objects.create(code="a", value="x")
    assert rejects(write(model, items("a=y"), key="code", update="value", save=True, max_rejects=1)) == [1]


def test_a_record_whose_key_save_itself_takes_is_not_counted_as_written(make_model):
    def save(self, **keywords):
        type(self).objects.bulk_create([type(self)(code=self.value)])
        models.Model.save(self, **keywords)

    model = make_model(**text_fields(), save=save)
    assert rejects(write(model, items("root=root"), key="code", save=True, max_rejects=1)) == [1]
