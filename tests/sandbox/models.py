import uuid

from django.db import models
from django.utils import timezone


class Entry(models.Model):
    """Has no unique key, so that a doubled record shows."""

    number = models.IntegerField()


class Shop(models.Model):
    code = models.CharField(primary_key=True, max_length=5)
    parent = models.ForeignKey("self", models.PROTECT, null=True)


class Sale(models.Model):
    reference = models.CharField(max_length=10, unique=True)
    amount = models.DecimalField(max_digits=8, decimal_places=2)
    shop = models.ForeignKey(Shop, models.PROTECT, null=True)
    serial = models.IntegerField(null=True, unique=True)
    channel = models.CharField(max_length=10, default="till")
    priority = models.IntegerField(db_default=7)
    token = models.UUIDField(default=uuid.uuid4, unique=True)
    booked = models.DateField(default=timezone.now)
    label = models.CharField(max_length=36, default=uuid.uuid4)
    created = models.DateTimeField(auto_now_add=True)
    touched = models.DateField(auto_now=True)

    class Meta:
        constraints = [models.CheckConstraint(condition=models.Q(amount__gte=0), name="sale_not_negative")]


class Specimen(models.Model):
    key = models.IntegerField(primary_key=True)
    text = models.TextField(blank=True)
    flag = models.BooleanField(null=True)
    moment = models.DateTimeField(null=True)
    clock = models.TimeField(null=True)
    ratio = models.FloatField(null=True)
    data = models.JSONField(null=True)
    uid = models.UUIDField(null=True)
    span = models.DurationField(null=True)
    grade = models.CharField(max_length=1, choices=[("A", "A"), ("B", "B")], blank=True)


class Parcel(models.Model):
    """Each field of a kind that can go from a file to PostgreSQL as text."""

    code = models.CharField(primary_key=True, max_length=4)
    short = models.CharField(max_length=3)
    blank = models.TextField(blank=True)
    absent = models.CharField(max_length=5, null=True)
    price = models.DecimalField(max_digits=4, decimal_places=2, null=True)
    day = models.DateField(null=True)
    count = models.IntegerField()
    origin = models.CharField(max_length=9, default='a "b", c', editable=False)


class Ledger(models.Model):
    balance = models.DecimalField(max_digits=20, decimal_places=2)

    def save(self, **kwargs):
        self.balance = abs(self.balance)
        super().save(**kwargs)


class Numbered(models.Model):
    number = models.IntegerField(unique=True)


class Archived(models.Model):
    number = models.IntegerField(unique=True)


class Seat(models.Model):
    number = models.IntegerField()

    class Meta:
        required_db_vendor = "postgresql"
        constraints = [
            models.UniqueConstraint(fields=["number"], name="seat_once", deferrable=models.Deferrable.DEFERRED)
        ]


class StockItem(models.Model):
    """Has an automatic id beside its key, so that a row that was removed and added again shows."""

    sku = models.CharField(max_length=10, unique=True)
    price = models.DecimalField(max_digits=9, decimal_places=2)
    active = models.BooleanField(default=True, editable=False)
    manifest_id = models.CharField(max_length=100)


class StockMovement(models.Model):
    """Has no key, and may have equal rows."""

    sku = models.CharField(max_length=10)
    price = models.DecimalField(max_digits=9, decimal_places=2)
    manifest_id = models.CharField(max_length=100)
