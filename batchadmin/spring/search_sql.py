"""The statements of a search. A word in capitals, such as WORD, is a place for its caller to fill."""

from batchadmin.text import MAX_ID

LATEST = """
    SELECT e.job_instance_id AS id, e.job_execution_id FROM EXECUTIONS WHERE NOT EXISTS (
        SELECT FROM {execution} WHERE job_instance_id = e.job_instance_id AND job_execution_id > e.job_execution_id
    ) AND e.job_instance_id BETWEEN %(floor)s AND %(ceiling)s
    AND (%(among)s::bigint[] IS NULL OR e.job_execution_id = ANY(%(among)s))
"""
ALL_EXECUTIONS = "{execution} e"
EXECUTIONS_OF_JOB = "{execution} e JOIN {instance} i ON i.job_instance_id = e.job_instance_id AND job_name = %(job)s"
# No index has both the job and the status. With OFFSET the planner merges the two that do, where otherwise it would
# expect a match soon, and look up the job of every execution that has the status.
MERGED_EXECUTIONS = """(
    SELECT job_instance_id, job_execution_id, status FROM {execution} JOIN {instance} USING (job_instance_id)
    WHERE job_name = %(job)s AND status = %(status)s ORDER BY job_instance_id DESC OFFSET 0
) e"""
EXECUTIONS_OF_IDS = "SELECT job_execution_id FROM {execution} WHERE job_instance_id = ANY(%(ids)s)"
LAST_STATUSES = """
    SELECT DISTINCT ON (job_instance_id) status FROM {execution} WHERE job_instance_id = ANY(%(ids)s)
    ORDER BY job_instance_id, job_execution_id DESC
"""
INSTANCE_AFTER = "SELECT 1 FROM {instance} WHERE job_name = ANY(%(jobs)s) ORDER BY job_name OFFSET %(skipped)s LIMIT 1"
_WITH_WORD = """SELECT job_execution_id FROM (
    SELECT job_execution_id FROM {params}
    WHERE parameter_name || '=' || parameter_value ILIKE %(WORD)s
    AND job_execution_id BETWEEN %(oldest)s AND %(newest)s
    UNION ALL SELECT job_execution_id FROM {execution}
    WHERE exit_message ILIKE %(WORD)s AND job_instance_id BETWEEN %(floor)s AND %(ceiling)s
    AND (%(status)s::text IS NULL OR ARRAY[status::text] @> ARRAY[%(status)s::text])
    UNION ALL SELECT job_execution_id FROM {execution} x JOIN {instance} i USING (job_instance_id)
    WHERE job_name = ANY(%(WORD_jobs)s) AND (%(status)s::text IS NULL OR status = %(status)s)
    AND x.job_instance_id BETWEEN %(floor)s AND %(ceiling)s AND i.job_instance_id BETWEEN %(floor)s AND %(ceiling)s
    UNION ALL SELECT job_execution_id FROM {execution} WHERE job_instance_id = %(WORD_id)s
) matches WHERE %(among)s::bigint[] IS NULL OR job_execution_id = ANY(%(among)s)"""
HAS_WORD = f"e.job_execution_id IN ({_WITH_WORD})"
HAS_ID = "e.job_instance_id = %(WORD_id)s"
# MATERIALIZED keeps the limit from the planner, which would expect a match soon, and leave the indexes for a scan.
FIRST_WITH_WORD = f"WITH found AS MATERIALIZED ({_WITH_WORD}) SELECT job_execution_id FROM found LIMIT %(limit)s"
# pg_trgm also has trigrams for where letters begin and end. The database's locale says what a letter is.
WITH_TRIGRAMS = """
    SELECT word FROM unnest(%(words)s::text[]) word WHERE word ~ '[[:alnum:]][[:alnum:]].|[^[:alnum:]][[:alnum:]]'
"""
IDS = "SELECT min(job_instance_id) AS lowest, max(job_instance_id) AS highest FROM {instance}"
# The ids of some instances, and of their executions. Adding 0 keeps the planner from walking the primary key.
BOUNDS = """
    SELECT %(floor)s AS floor, %(ceiling)s AS ceiling, min(job_execution_id + 0) AS oldest,
        max(job_execution_id + 0) AS newest
    FROM {execution} WHERE job_instance_id BETWEEN %(floor)s AND %(ceiling)s
"""
UNBOUNDED: dict[str, int | None] = {"floor": 0, "ceiling": MAX_ID, "oldest": 0, "newest": MAX_ID, "among": None}
# Ids rise with time, so a range of ids finds the place without a sort.
_FIRST_ATTEMPT = """(SELECT job_instance_id FROM {execution} f WHERE create_time COMPARED AND NOT EXISTS (
    SELECT FROM {execution} WHERE job_instance_id = f.job_instance_id AND job_execution_id < f.job_execution_id
) ORDER BY create_time DIRECTION LIMIT 1)"""
FIRST_SINCE = _FIRST_ATTEMPT.replace("COMPARED", ">= %(since)s").replace("DIRECTION", "ASC")
LAST_UNTIL = _FIRST_ATTEMPT.replace("COMPARED", "< %(until)s").replace("DIRECTION", "DESC")
FILTERS = {
    "before": "e.job_instance_id < %(before)s",
    "since": f"e.job_instance_id >= {FIRST_SINCE}",
    "until": f"e.job_instance_id <= {LAST_UNTIL}",
}
