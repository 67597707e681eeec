from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("batchadmin", "0010_failure_ids"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="jobinstance",
            options={
                "base_manager_name": "objects",
                "default_permissions": ("view",),
                "permissions": [
                    ("operate_jobinstance", "Can launch, restart, stop and abandon job instances"),
                    ("approve_jobinstance", "Can approve and decline what waits for approval"),
                ],
            },
        ),
        migrations.AddField(
            model_name="instancesummary",
            name="team",
            field=models.CharField(default="", help_text="Its job's, or its parent's.", max_length=50),
        ),
    ]
