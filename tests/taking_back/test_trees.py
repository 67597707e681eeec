"""Corrections and undos of a table that refers to itself, whose parents are looked up by their codes."""

import pytest
from django.db import models

from batchadmin import CorrectionRefused, RecordConflict, Sync, SyncRefused
from tests.taking_back.test_undo import REPLACE, refused, take_back

pytestmark = pytest.mark.django_db(transaction=True)

TREE = ["a,1,", "b,1,a", "c,1,b", "d,1,a"]


@pytest.fixture(params=[False, True], ids=["in bulk", "saved"])
def save(request):
    return request.param


@pytest.fixture(params=[models.CASCADE, models.PROTECT, models.SET_NULL], ids=lambda rule: rule.__name__)
def tree(books, save, request):
    parent = models.ForeignKey("self", request.param, null=True, blank=True)
    return books(
        fields={"parent": parent},
        read={"lookup": {"parent": "code"}},
        writer=lambda model: {"save": save},
        chunk_size=1,
    )


def load(tree, manifest_id, *records, **options):
    result = tree.load(manifest_id, *records, header="code,amount,parent", **options)
    assert result.status == "COMPLETED", result.error
    return result


def parents(tree):
    return dict(tree.rows("code", "parent__code"))


def test_a_branch_is_removed_and_added_and_all_is_taken_back(tree, undoing_row_by_row):
    first = load(tree, "A", *TREE)
    before = tree.everything()
    second = load(tree, "B", "a,1,", "d,2,a", "e,1,d", "f,1,e", **REPLACE)
    assert parents(tree) == {"a": None, "d": "a", "e": "d", "f": "e"}
    take_back(second)
    assert tree.everything() == before
    take_back(first)
    assert tree.everything() == []


def test_a_row_moves_to_a_new_parent(tree, save):
    load(tree, "A", *TREE)
    before = tree.everything()
    second = load(tree, "B", "a,1,", "b,1,a", "n,1,a", "c,1,n", "d,1,a", **REPLACE)
    assert parents(tree)["c"] == "n"
    if save:  # the new parent's delete() would reach it
        refused(tree, second, "'n'.* refers to it")
        tree.edit("c", parent=tree.model.objects.get(code="b"))
    take_back(second)
    assert tree.everything() == before


def test_a_parent_is_not_removed_from_under_a_row_that_stays(tree):
    load(tree, "A", *TREE)
    before = tree.everything()
    with pytest.raises(CorrectionRefused, match=r"'b'.* refers to it"):
        load(tree, "B", "a,1,", "c,1,a", "d,1,a", **REPLACE)
    assert tree.everything() == before
    load(tree, "B", "a,1,", "c,1,a", "d,1,a", **{**REPLACE, "missing": "keep"})
    load(tree, "C", "a,1,", "c,1,a", "d,1,a", **{**REPLACE, "corrects": "B"})
    assert parents(tree) == {"a": None, "c": "a", "d": "a"}


def test_a_move_to_a_new_parent_needs_amend(tree):
    load(tree, "A", *TREE)
    before = tree.everything()
    with pytest.raises(RecordConflict, match=r"would change 1 committed row: 'c' \(a new parent\)"):
        load(tree, "B", "a,1,", "b,1,a", "n,1,a", "c,1,n", "d,1,a", corrects="A")
    assert tree.everything() == before


def test_a_marked_row_cannot_return_under_a_parent_that_is_not_stored_yet(books):
    def writer(model):
        return {"update": ["parent"], "sync": Sync(model.objects.all(), mark={"active": False}, max_missing=0.9)}

    parent = models.ForeignKey("self", models.PROTECT, null=True, blank=True)
    tree = books(fields={"parent": parent}, read={"lookup": {"parent": "code"}}, writer=writer, chunk_size=1)
    load(tree, "A", "a,1,", "b,1,a", "c,1,a")
    load(tree, "B", "a,1,", "m,1,a", "c,1,m")
    with pytest.raises(SyncRefused, match="'b' is back in the input"):
        load(tree, "C", "a,1,", "n,1,", "b,1,n")
    tree.model.objects.create(code="n", amount=1)
    load(tree, "C", "a,1,", "n,1,", "b,1,n")
    assert tree.rows("code", "active") == [("a", True), ("b", True), ("c", False), ("m", False), ("n", True)]
