from typing import Any

from django.db import migrations, models

# Each byte of a text, and each two bytes that are neighbours, as numbers: "ab" gives 97, 98 and 97 * 256 + 98.
SHORT_PIECES = """
    CREATE OR REPLACE FUNCTION batchadmin_short_pieces(text) RETURNS integer[]
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE AS $$
        SELECT ARRAY(SELECT get_byte(bytes, generate_series(0, length(bytes) - 1))) || ARRAY(
            SELECT get_byte(bytes, place - 1) * 256 + get_byte(bytes, place)
            FROM (SELECT generate_series(1, length(bytes) - 1) AS place) places
        ) FROM convert_to($1, 'UTF8') bytes
    $$
"""
TRIGRAMS = "search_text gin_trgm_ops"


def _replace_index(schema_editor: Any, columns: list[str]) -> None:
    """The first migration made pg_trgm, unless its role was not allowed to."""
    with schema_editor.connection.cursor() as cursor:
        cursor.execute("SELECT 1 FROM pg_opclass WHERE opcname = 'gin_trgm_ops' AND pg_opclass_is_visible(oid)")
        if cursor.fetchone():
            columns = [*columns, TRIGRAMS]
    schema_editor.execute("DROP INDEX IF EXISTS batchadmin_summary_search")
    if columns:
        schema_editor.execute(
            "CREATE INDEX batchadmin_summary_search ON batchadmin_instance_summary"
            f" USING gin ({', '.join(columns)}) WITH (fastupdate = off)"
        )


def index_filters_and_short_words(apps: Any, schema_editor: Any) -> None:
    """queries/search_index.py explains the columns."""
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(SHORT_PIECES)
        filters = ["(ARRAY[instance_id / 65536])", "(ARRAY[status::text])", "(ARRAY[job_name::text])"]
        _replace_index(schema_editor, [*filters, "batchadmin_short_pieces(search_text)"])


def index_only_trigrams(apps: Any, schema_editor: Any) -> None:
    if schema_editor.connection.vendor == "postgresql":
        _replace_index(schema_editor, [])
        schema_editor.execute("DROP FUNCTION batchadmin_short_pieces")


class Migration(migrations.Migration):
    dependencies = [
        ("batchadmin", "0004_exports"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="instancesummary",
            index=models.Index(fields=["job_name", "status", "-instance"], name="batchadmin_summary_job_status"),
        ),
        migrations.AddIndex(
            model_name="action",
            index=models.Index(fields=["name", "actor", "-id"], name="batchadmin_act_name_actor"),
        ),
        migrations.AddIndex(
            model_name="action",
            index=models.Index(fields=["name", "channel", "-id"], name="batchadmin_act_name_channel"),
        ),
        migrations.AddIndex(
            model_name="action",
            index=models.Index(fields=["actor", "channel", "-id"], name="batchadmin_act_actor_channel"),
        ),
        migrations.RunPython(index_filters_and_short_words, index_only_trigrams),
    ]
