from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("batchadmin", "0021_uploads"),
    ]

    operations = [
        migrations.AddField(
            model_name="instancesummary",
            name="fills_slot",
            field=models.BooleanField(
                help_text="Whether it is that slot's work, and not other work that day.", null=True
            ),
        ),
    ]
