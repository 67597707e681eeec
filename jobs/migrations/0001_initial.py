import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Payment",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("manifest_id", models.CharField(max_length=100)),
                ("record", models.PositiveBigIntegerField()),
                ("supplier", models.TextField()),
                ("amount", models.DecimalField(decimal_places=2, max_digits=15)),
                ("paid_on", models.DateField(blank=True, null=True)),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("manifest_id", "record"), name="jobs_payment_once")]
            },
        ),
        migrations.CreateModel(
            name="Receipt",
            fields=[
                ("receipt_id", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("store", models.CharField(max_length=100)),
                ("issued_on", models.DateField()),
                ("amount", models.DecimalField(decimal_places=2, max_digits=15)),
                (
                    "currency",
                    models.CharField(
                        max_length=3,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Z]{3}\\Z", "Write three capital letters, such as EUR."
                            )
                        ],
                    ),
                ),
                ("note", models.TextField(blank=True)),
                ("manifest_id", models.CharField(max_length=100)),
            ],
            options={"indexes": [models.Index(fields=["manifest_id", "receipt_id"], name="jobs_receipt_manifest")]},
        ),
    ]
