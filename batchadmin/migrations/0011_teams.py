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
        migrations.RemoveConstraint(
            model_name="savedlayout",
            name="batchadmin_saved_layout_name",
        ),
        migrations.AddField(
            model_name="action",
            name="team",
            field=models.CharField(default="", help_text="Whose members can read it.", max_length=50),
        ),
        migrations.AddField(
            model_name="savedlayout",
            name="team",
            field=models.CharField(default="", help_text="Of the launch that saved it.", max_length=50),
        ),
        migrations.AddIndex(
            model_name="action",
            index=models.Index(fields=["team", "-id"], name="batchadmin_action_team"),
        ),
        migrations.AddIndex(
            model_name="action",
            index=models.Index(fields=["team", "name", "-id"], name="batchadmin_act_team_name"),
        ),
        migrations.AddIndex(
            model_name="action",
            index=models.Index(fields=["team", "actor", "-id"], name="batchadmin_act_team_actor"),
        ),
        migrations.AddIndex(
            model_name="action",
            index=models.Index(fields=["team", "channel", "-id"], name="batchadmin_act_team_channel"),
        ),
        migrations.AddIndex(
            model_name="instancesummary",
            index=models.Index(fields=["team", "-instance"], name="batchadmin_summary_team"),
        ),
        migrations.AddIndex(
            model_name="instancesummary",
            index=models.Index(fields=["team", "status", "-instance"], name="batchadmin_summary_team_status"),
        ),
        migrations.AddIndex(
            model_name="instancesummary",
            index=models.Index(fields=["team", "status", "-updated_at"], name="batchadmin_summary_team_latest"),
        ),
        migrations.AddIndex(
            model_name="instancesummary",
            index=models.Index(fields=["team", "job_name", "-instance"], name="batchadmin_summary_team_job"),
        ),
        migrations.AddConstraint(
            model_name="savedlayout",
            constraint=models.UniqueConstraint(
                fields=("job_name", "team", "name"), name="batchadmin_saved_layout_name"
            ),
        ),
    ]
