from django.db import models


class Line(models.Model):
    """Has no natural key, so that a doubled record shows."""

    number = models.IntegerField()
    amount = models.DecimalField(max_digits=9, decimal_places=2)
    day = models.DateField(null=True, blank=True)
    note = models.TextField(blank=True)
    manifest_id = models.CharField(max_length=50)


class Dispute(models.Model):
    line = models.ForeignKey(Line, models.PROTECT)


class Sale(models.Model):
    reference = models.CharField(max_length=20, unique=True)
    amount = models.DecimalField(max_digits=9, decimal_places=2)
    manifest_id = models.CharField(max_length=50)


class Product(models.Model):
    sku = models.CharField(max_length=20, unique=True)
    name = models.CharField(max_length=50)
    price = models.DecimalField(max_digits=9, decimal_places=2)


class Voucher(models.Model):
    code = models.CharField(max_length=20, unique=True)
    amount = models.DecimalField(max_digits=9, decimal_places=2)

    def save(self, **arguments):
        self.code = self.code.upper()
        super().save(**arguments)


class Customer(models.Model):
    """Each case has a region of its own."""

    region = models.CharField(max_length=50)
    number = models.IntegerField()
    joined = models.DateField()
    fee = models.DecimalField(max_digits=9, decimal_places=2)
    visits = models.IntegerField(default=0)


class Invoice(models.Model):
    customer = models.ForeignKey(Customer, models.PROTECT)
    amount = models.DecimalField(max_digits=9, decimal_places=2)
    charge_id = models.CharField(max_length=50)


class Event(models.Model):
    """What a task or a writer function did."""

    job = models.CharField(max_length=50)
    text = models.TextField()
