"""Receipts again, in the kinds of table that `jobs` does not have."""

from django.core.validators import RegexValidator
from django.db import models


class ReceiptColumns(models.Model):
    store = models.CharField(max_length=100)
    issued_on = models.DateField()
    amount = models.DecimalField(max_digits=15, decimal_places=2)
    currency = models.CharField(max_length=3)
    note = models.TextField(blank=True)
    manifest_id = models.CharField(max_length=100, db_index=True)

    class Meta:
        abstract = True


class KeylessReceipt(ReceiptColumns):
    receipt_id = models.CharField(max_length=64)


class SyncedReceipt(ReceiptColumns):
    receipt_id = models.CharField(max_length=64, unique=True)
    active = models.BooleanField(default=True, editable=False)


class Store(models.Model):
    name = models.CharField(max_length=100, unique=True)


class Sale(models.Model):
    """A receipt with a foreign key, a date-time and a boolean."""

    receipt_id = models.CharField(primary_key=True, max_length=64)
    store = models.ForeignKey(Store, on_delete=models.PROTECT)
    issued_at = models.DateTimeField()
    amount = models.DecimalField(max_digits=15, decimal_places=2)
    currency = models.CharField(max_length=3, validators=[RegexValidator(r"\A[A-Z]{3}\Z")])
    note = models.TextField(blank=True)
    is_member = models.BooleanField()
    manifest_id = models.CharField(max_length=100)

    class Meta:
        indexes = [models.Index(fields=["manifest_id", "receipt_id"], name="benchmarks_sale_manifest")]
