from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("batchadmin", "0017_schedules"),
    ]

    operations = [
        migrations.AddField(
            model_name="manifest",
            name="remote_version",
            field=models.TextField(help_text="The size, time and ETag of a remote file with these bytes.", null=True),
        ),
    ]
