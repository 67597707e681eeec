from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("batchadmin", "0014_http_api"),
    ]

    operations = [
        migrations.AddField(
            model_name="keyedrequest",
            name="follow_up_refusal",
            field=models.JSONField(help_text="As in the reply, if the operation had one.", null=True),
        ),
        migrations.AlterField(
            model_name="lease",
            name="expires_at",
            field=models.DateTimeField(
                help_text="Empty until the transaction that enqueued it is known to have committed.", null=True
            ),
        ),
    ]
