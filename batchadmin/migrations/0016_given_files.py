from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("batchadmin", "0015_enqueued_leases_and_follow_ups"),
    ]

    operations = [
        migrations.AddField(
            model_name="instancesummary",
            name="given_files",
            field=models.JSONField(help_text="By parameter, the digests of files that it does not pin.", null=True),
        ),
    ]
