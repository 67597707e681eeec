"""Books that keep a part of each amount in child rows or in links, so that the same reference fits them.

A record's amount picks the row's own amount and its list. Amounts 1 and 2 differ only in the list.
"""

from django.db import models

from tests.taking_back.conftest import Books

PARTS = {1: (1, [1]), 2: (1, [1, 2]), 3: (3, [])}


def parts_of(amount):
    """Any other amount comes from an edit."""
    return PARTS.get(amount, (1, [1, int(amount)]))


def amount_of(own, numbers):
    (amount,) = [each for each in {*PARTS, *numbers} if parts_of(each) == (own, numbers)]
    return amount


class _BooksWithLists(Books):
    def everything(self):
        rows = super().everything()
        numbers = {row["id"]: [] for row in rows}
        for parent, number in self.listed.objects.order_by(self.number).values_list(self.parent, self.number):
            numbers[parent].append(number)  # a KeyError if the parent has gone without it
        return [{**row, "amount": amount_of(row["amount"], numbers[row["id"]])} for row in rows]

    def set_amount(self, pk, amount):
        own, numbers = parts_of(amount)
        super().set_amount(pk, own)
        self.listed.objects.filter(**{self.parent: pk}).delete()
        self.listed.objects.bulk_create(self.listed(**{self.parent: pk, self.number: each}) for each in numbers)

    def delete(self, pk):
        self.listed.objects.filter(**{self.parent: pk}).delete()
        super().delete(pk)


class BooksWithLines(_BooksWithLists):
    parent, number = "book_id", "number"

    def define(self, *, writer, **arguments):
        def with_children(model):
            self.listed = self.make_model(
                {"unique_together": [("book", "number")]},
                book=models.ForeignKey(model, models.PROTECT, related_name="lines"),
                number=models.IntegerField(),
            )
            return {**writer(model), "children": "lines"}

        def split(item, run):
            own, numbers = parts_of(item["amount"])
            return {**item, "amount": own, "lines": [{"number": each} for each in numbers]}

        return super().define(writer=with_children, processor=split, **arguments)


class BooksWithTags(_BooksWithLists):
    def define(self, *, fields=None, **arguments):
        def split(item, run):
            own, numbers = parts_of(item["amount"])
            return {**item, "amount": own, "tags": numbers}

        tag = self.make_model()
        tag.objects.bulk_create(tag(pk=number) for number in range(1, 200))
        super().define(fields={**(fields or {}), "tags": models.ManyToManyField(tag)}, processor=split, **arguments)
        tags = self.model.tags.field
        self.listed, self.parent, self.number = (
            tags.remote_field.through,
            tags.m2m_column_name(),
            tags.m2m_reverse_name(),
        )
        return self
