from django.db import migrations


class Migration(migrations.Migration):
    """On PostgreSQL, Django indexes a text key twice, once for LIKE. Nothing reads that one, and loads pay for it."""

    dependencies = [("jobs", "0001_initial")]
    operations = [
        migrations.RunSQL("DROP INDEX IF EXISTS jobs_receipt_receipt_id_6efa6a26_like", migrations.RunSQL.noop)
    ]
