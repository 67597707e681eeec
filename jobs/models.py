from django.core.validators import RegexValidator
from django.db import models


class Receipt(models.Model):
    receipt_id = models.CharField(primary_key=True, max_length=64)
    store = models.CharField(max_length=100)
    issued_on = models.DateField()
    amount = models.DecimalField(max_digits=15, decimal_places=2)
    currency = models.CharField(
        max_length=3, validators=[RegexValidator(r"\A[A-Z]{3}\Z", "Write three capital letters, such as EUR.")]
    )
    note = models.TextField(blank=True)
    manifest_id = models.CharField(max_length=100)

    class Meta:
        indexes = [models.Index(fields=["manifest_id", "receipt_id"], name="jobs_receipt_manifest")]

    def __str__(self) -> str:
        return self.receipt_id


class Payment(models.Model):
    """A row of a published spending file. Those have no unique column, so its place identifies it."""

    manifest_id = models.CharField(max_length=100)
    record = models.PositiveBigIntegerField()
    supplier = models.TextField()
    amount = models.DecimalField(max_digits=15, decimal_places=2)
    paid_on = models.DateField(null=True, blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["manifest_id", "record"], name="jobs_payment_once")]

    def __str__(self) -> str:
        return f"{self.manifest_id} record {self.record}"
