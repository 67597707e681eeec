import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("batchadmin", "0019_keys_without_an_instance"),
    ]

    operations = [
        migrations.CreateModel(
            name="DraftPiece",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("start", models.BigIntegerField(help_text="The number of the draft's bytes that come before it.")),
                ("data", models.BinaryField(help_text="Compressed with zlib, and then perhaps encrypted.")),
                ("is_encrypted", models.BooleanField()),
                (
                    "step",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="batchadmin.stepexecution",
                    ),
                ),
            ],
            options={
                "db_table": "batchadmin_draft_piece",
                "abstract": False,
                "default_permissions": ("view",),
                "base_manager_name": "objects",
                "constraints": [models.UniqueConstraint(fields=("step", "start"), name="batchadmin_draft_piece_once")],
            },
        ),
    ]
