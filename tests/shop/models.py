"""The `shop.models` of the how-to pages."""

from django.db import models


class Brand(models.Model):
    code = models.CharField(max_length=10, unique=True)


class Product(models.Model):
    sku = models.CharField(max_length=20, unique=True)
    brand = models.ForeignKey(Brand, models.PROTECT)
    name = models.CharField(max_length=100)
    price = models.DecimalField(max_digits=9, decimal_places=2)
    active = models.BooleanField(default=True)


class Customer(models.Model):
    country = models.CharField(max_length=2, default="GB")
    email = models.CharField(max_length=100, default="")
    email_key = models.CharField(max_length=100, null=True)
    active = models.BooleanField(default=True)
    fee = models.DecimalField(max_digits=9, decimal_places=2, default=10)


class Invoice(models.Model):
    customer = models.ForeignKey(Customer, models.PROTECT)
    month = models.DateField()
    amount = models.DecimalField(max_digits=9, decimal_places=2)
    charge_id = models.CharField(max_length=50, null=True)


class Order(models.Model):
    number = models.IntegerField(primary_key=True)
    total = models.DecimalField(max_digits=9, decimal_places=2)


class OrderLine(models.Model):
    order = models.ForeignKey(Order, models.CASCADE, related_name="lines")
    sku = models.CharField(max_length=20)
    quantity = models.PositiveIntegerField()
    price = models.DecimalField(max_digits=9, decimal_places=2)


class Tag(models.Model):
    name = models.CharField(max_length=20, unique=True)


class Book(models.Model):
    isbn = models.CharField(max_length=13, unique=True)
    title = models.CharField(max_length=100)
    tags = models.ManyToManyField(Tag, blank=True)


class Settlement(models.Model):
    reference = models.CharField(max_length=10, unique=True)
    amount = models.DecimalField(max_digits=12, decimal_places=2)
    settled_on = models.DateField()
    batch = models.CharField(max_length=20, editable=False)


class Category(models.Model):
    code = models.CharField(max_length=10, unique=True)
    parent = models.ForeignKey("self", models.PROTECT, null=True, blank=True)
