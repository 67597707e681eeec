"""Receipts again, in the two kinds of table that `jobs` does not have."""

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
