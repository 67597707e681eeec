from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("batchadmin", "0009_audit_filters_and_bulk_reports"),
    ]

    operations = [
        migrations.AddField(
            model_name="failure",
            name="doubtful_instance_id",
            field=models.BigIntegerField(help_text="Whose call had an unknown outcome.", null=True),
        ),
        migrations.AddField(
            model_name="failure",
            name="failed_step_id",
            field=models.BigIntegerField(help_text="The step execution in which the error arose.", null=True),
        ),
    ]
