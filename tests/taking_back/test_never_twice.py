"""Neither a processor's other writes nor an outside call happens twice."""

from dataclasses import replace

import pytest
from django.db.models import F, Sum

from batchadmin import CorrectionRefused, ExternalStep, ModelWriter, QuerySetReader, UndoRefused, launch, register, undo
from batchadmin.models import Checkpoint, InstanceSummary
from batchadmin.testing import fail_at
from tests.sandbox.models import Entry
from tests.support import deployed, make_job

pytestmark = pytest.mark.django_db(transaction=True)


def add_to_balance(item, run):
    Entry.objects.update(number=F("number") + int(item["amount"]))
    return item


@pytest.mark.parametrize("keyed", [True, False])
class TestABalance:
    @pytest.fixture(autouse=True)
    def balance(self):
        Entry.objects.create(number=0)

    def test_it_equals_the_rows_after_a_failure_and_a_correction(self, books, keyed):
        books = books(keyed=keyed, processor=add_to_balance)
        assert books.load("A", "a,10", "b,20", "c,bad").status == "FAILED"
        books.load("B", "a,10", "b,20", "c,30", corrects="A")
        assert (books.model.objects.aggregate(sum=Sum("amount"))["sum"], Entry.objects.get().number) == (60, 60)

    @pytest.mark.parametrize("was_recorded", [True, False])
    def test_a_row_that_added_to_it_is_neither_changed_nor_taken_back(self, books, keyed, was_recorded):
        books = books(keyed=keyed, processor=add_to_balance)
        first = books.load("A", "a,10")
        if not was_recorded:  # as the first release left it
            Checkpoint.objects.update(wrote_elsewhere=None)
        with pytest.raises(CorrectionRefused, match=r"also wrote elsewhere.*replay_safe=True"):
            books.load("B", "a,15", corrects="A", amend=True)
        with pytest.raises(UndoRefused, match="also wrote elsewhere"):
            undo(first.instance, reason="Wrong.")
        assert (books.rows(), Entry.objects.get().number) == ([("a", 10)], 10)

    def test_renaming_the_step_does_not_hide_its_writes(self, books, keyed):
        books = books(keyed=keyed, processor=add_to_balance)
        books.load("A", "a,10")
        books.job = deployed(books.job, steps=[replace(books.job.steps[0], name="import")])
        with pytest.raises(CorrectionRefused, match="also wrote elsewhere"):
            books.load("B", "a,15", corrects="A", amend=True)

    def test_a_filtered_record_does_not_add_to_it_again(self, books, keyed):
        books = books(keyed=keyed, processor=lambda item, run: add_to_balance(item, run) and None)
        books.load("A", "fee,10")
        with pytest.raises(CorrectionRefused, match="write again for records that it filters out"):
            books.load("B", "fee,10", "b,1", corrects="A")

    def test_the_author_can_declare_the_step_safe(self, books, keyed):
        books = books(keyed=keyed, processor=add_to_balance, replay_safe=True)
        books.load("A", "a,10")
        assert books.load("B", "a,15", corrects="A", amend=True).status == "COMPLETED"

    def test_a_processor_that_only_reads_needs_no_declaration(self, books, keyed):
        books = books(keyed=keyed, processor=lambda item, run: item if Entry.objects.exists() else None)
        books.load("A", "a,10")
        assert books.load("B", "a,15", corrects="A", amend=True).status == "COMPLETED"


def test_a_writers_own_code_does_not_see_a_record_twice(books):
    class Posting(ModelWriter):
        def __call__(self, items, run):
            super().__call__(items, run)
            Entry.objects.bulk_create(Entry(number=item["amount"]) for item in items)

    books = books()
    writer = Posting(books.model, key="code", provenance="manifest")
    books.job = deployed(books.job, steps=[replace(books.job.steps[0], writer=writer)])
    books.load("A", "a,1")
    with pytest.raises(CorrectionRefused, match="the same records again"):
        books.load("B", "a,1", "b,2", corrects="A")


class TestOutsideCalls:
    @pytest.fixture
    def paying(self, books):
        self.calls = []

        def define(*, keyed, in_another_job=False, **arguments):
            self.books = books(keyed=keyed)
            pay = ExternalStep(
                "pay",
                reader=QuerySetReader(self.books.model.objects.all()),
                call=lambda row, key, run: self.calls.append(row.code),
                **arguments,
            )
            if not in_another_job:
                self.books.job = deployed(self.books.job, steps=[*self.books.job.steps, pay])
            self.books.load("A", "Ann,1", "Bob,2")
            if in_another_job:
                launch(register(make_job(pay)))
            return self.books

        return define

    def test_only_a_new_row_of_a_keyless_correction_gets_one(self, paying):
        paying(keyed=False).load("B", "Cy,3", "Ann,1", "Bob,2", corrects="A")
        assert self.calls == ["Ann", "Bob", "Cy"]

    @pytest.mark.parametrize("in_another_job", [False, True])
    def test_a_keyless_row_that_had_one_cannot_be_replaced(self, paying, in_another_job):
        books = paying(keyed=False, in_another_job=in_another_job)
        with pytest.raises(CorrectionRefused, match="Step pay has made its call"):
            books.load("B", "Anne,1", "Bob,2", corrects="A", amend=True)
        assert self.calls == ["Ann", "Bob"]

    def test_a_row_whose_call_was_never_made_can(self, books):
        books = books(keyed=False)
        pay = ExternalStep("pay", reader=QuerySetReader(books.model.objects.all()), call=lambda row, key, run: None)
        books.job = deployed(books.job, steps=[*books.job.steps, pay])
        with fail_at("pay", record=1):
            books.load("A", "Ann,1", "Bob,2")
        assert books.load("B", "Ann,1", "Rob,2", corrects="A", amend=True).status == "COMPLETED"

    def test_a_keyed_row_can_be_amended_unless_that_changes_the_key_of_its_call(self, paying):
        paying(keyed=True, key=lambda row: row.code).load("B", "Ann,5", "Bob,2", corrects="A", amend=True)
        assert self.calls == ["Ann", "Bob"]
        books = paying(keyed=True, key=lambda row: (row.code, row.amount))
        with pytest.raises(CorrectionRefused, match="made its call for row 'Ann'"):
            books.load("B", "Ann,5", "Bob,2", corrects="A", amend=True)

    def test_the_plan_of_an_undo_lists_the_calls_of_any_job(self, paying, manage):
        books = paying(keyed=False, in_another_job=True)
        plan = manage("batch", "undo", InstanceSummary.objects.get(job_name=books.job.name).pk, "--plan")[1]
        assert "Step pay has made its outside call for 2 of these rows" in plan

    def test_the_author_can_declare_a_second_call_harmless(self, paying):
        paying(keyed=False, replay_safe=True).load("B", "Anne,1", "Bob,2", corrects="A", amend=True)
        assert self.calls == ["Ann", "Bob", "Anne"]
