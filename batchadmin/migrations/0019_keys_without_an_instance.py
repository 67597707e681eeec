import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("batchadmin", "0018_manifest_remote_version"),
    ]

    operations = [
        migrations.AlterField(
            model_name="keyedrequest",
            name="instance",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="batchadmin.jobinstance"
            ),
        ),
    ]
