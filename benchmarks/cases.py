"""The rows of `make bench`. Each is a function, so that only the chosen ones write their files."""

import re
import sys
from collections.abc import Callable
from dataclasses import replace

from benchmarks import inputs, records
from benchmarks.bench import COLUMNS, Command, Measurement, manage, records_of, runjob
from benchmarks.rounds import Case
from benchmarks.workbook import write_workbook
from benchmarks.workload import LOADED_MANIFEST, Change, Expectation, Workload
from tests.spring import peer

SPRING_VERSION = 6
SPRING_SCHEMA = "spring"
CSV_IN = "(FORMAT csv, HEADER, FORCE_NOT_NULL (note))"

STORED_RECEIPTS = f"SELECT {COLUMNS} FROM jobs_receipt"
STORED_RECEIPTS_ON_SQLITE = STORED_RECEIPTS.replace("amount", "printf('%.2f', amount)")
STORED_SALES = """
    SELECT receipt_id, name, issued_at AT TIME ZONE 'UTC', amount, currency, note,
        CASE WHEN is_member THEN 'yes' ELSE 'no' END
    FROM benchmarks_sale JOIN benchmarks_store ON benchmarks_store.id = store_id
"""
UPSERT = f"""
    INSERT INTO jobs_receipt AS stored ({COLUMNS}, manifest_id) SELECT {COLUMNS}, 'BENCH' FROM incoming
    ON CONFLICT (receipt_id) DO UPDATE
    SET (store, issued_on, amount, currency, note, manifest_id)
        = (excluded.store, excluded.issued_on, excluded.amount, excluded.currency, excluded.note, excluded.manifest_id)
    WHERE (stored.store, stored.issued_on, stored.amount, stored.currency, stored.note)
        IS DISTINCT FROM (excluded.store, excluded.issued_on, excluded.amount, excluded.currency, excluded.note)
"""


def load(work: Workload, description: str, command: Command, expected: Expectation = records.unchanged) -> Case:
    """A case that fills the empty jobs_receipt."""

    def is_right(run: Measurement) -> bool:
        return work.matches(work.on.select(STORED_RECEIPTS), expected)

    return Case(description, work.rows, work.start_empty, command, is_right)


def _reload(work: Workload, description: str, command: Command, expected: Expectation) -> Case:
    """A case that finds every key already stored."""
    return replace(load(work, description, command, expected), prepare=work.start_loaded)


def _export(work: Workload, description: str, command: Command) -> Case:
    def is_right(run: Measurement) -> bool:
        return work.matches(records_of(work.exported), records.unchanged)

    return Case(description, work.rows, work.start_loaded, command, is_right)


def _on_sqlite(work: Workload, description: str, case: Case) -> Case:
    def is_right(run: Measurement) -> bool:
        return work.matches(work.on.select(STORED_RECEIPTS_ON_SQLITE, on_sqlite=True), records.unchanged)

    return replace(case, description=description, is_right=is_right, on_sqlite=True)


def _java(work: Workload, main_class: str, *arguments: object) -> Command:
    return [*peer.java(SPRING_VERSION), f"peer.{main_class}", peer.jdbc_url(work.on.url, SPRING_SCHEMA), *arguments]


def _with_spring_repository(work: Workload, case: Case) -> Case:
    def prepare() -> None:
        case.prepare()
        peer.create_repository(SPRING_VERSION, work.on.url, SPRING_SCHEMA)

    return replace(case, prepare=prepare)


def everyday(work: Workload) -> Case:
    return load(work, "The everyday file", runjob("import_receipts", work.file(inputs.write_everyday)))


def spring_everyday(work: Workload) -> Case:
    command = _java(work, "LoadReceipts", work.file(inputs.write_everyday), "--everyday")
    return _with_spring_repository(work, load(work, "Spring Batch, the everyday file", command))


def everyday_tenth(work: Workload) -> Case:
    return replace(everyday(work.tenth), description="A tenth of the everyday file, for its memory")


def copy(work: Workload) -> Case:
    command = work.on.psql(
        "ALTER TABLE jobs_receipt ALTER manifest_id SET DEFAULT 'BENCH'",
        f"\\copy jobs_receipt ({COLUMNS}) FROM '{work.file(inputs.write_clean)}' {CSV_IN}",
    )
    return load(work, "psql \\copy, the clean file", command)


def clean(work: Workload) -> Case:
    return load(work, "The clean file", runjob("import_receipts", work.file(inputs.write_clean)))


def spring_clean(work: Workload) -> Case:
    command = _java(work, "LoadReceipts", work.file(inputs.write_clean))
    return _with_spring_repository(work, load(work, "Spring Batch, the clean file", command))


def processor(work: Workload) -> Case:
    command = runjob("tidy_receipts", work.file(inputs.write_everyday))
    return load(work, "The everyday file, with a processor", command, records.tidied)


def spring_processor(work: Workload) -> Case:
    command = _java(work, "LoadReceipts", work.file(inputs.write_everyday), "--everyday", "--tidy")
    return _with_spring_repository(work, load(work, "Spring Batch, with that processor", command, records.tidied))


def foreign_key(work: Workload) -> Case:
    def is_right(run: Measurement) -> bool:
        return work.matches(work.on.select(STORED_SALES), records.as_sales)

    command = runjob("import_sales", work.file(inputs.write_sales))
    return Case("A foreign key, a date-time and a boolean", work.rows, work.start_with_stores, command, is_right)


def json_lines(work: Workload) -> Case:
    return load(work, "JSON Lines", runjob("import_receipts", work.file(inputs.write_json_lines, suffix=".jsonl")))


def fixed_width(work: Workload) -> Case:
    source = work.file(inputs.write_fixed_width, records.on_one_line, suffix=".txt")
    return load(work, "Fixed width", runjob("fixed_width_receipts", source), records.on_one_line)


def gzip(work: Workload) -> Case:
    source = work.file(inputs.write_gzip, suffix=".csv.gz")
    return load(work, "The everyday file, in gzip", runjob("import_receipts", source))


def dirty(work: Workload) -> Case:
    bad = work.rows // 100
    command = runjob("import_receipts", work.file(inputs.write_clean, records.soiled), f"max_rejects={bad}")
    return replace(load(work, "The clean file, plus 1% bad and 1% replayed", command), records=work.rows + 2 * bad)


def update(work: Workload) -> Case:
    command = runjob("update_receipts", work.file(inputs.write_clean, records.tenth_changed))
    return _reload(work, "update=, 10% changed", command, records.tenth_changed)


def sync(work: Workload) -> Case:
    command = runjob("mirror_receipts", work.file(inputs.write_clean, records.tenth_changed))
    return _reload(work, "A sync, 10% changed", command, records.tenth_changed)


def preview(work: Workload) -> Case:
    source = work.file(inputs.write_clean, records.tenth_changed)
    command = runjob("import_receipts", source, f"--corrects={LOADED_MANIFEST}", "--amend", "--plan")
    case = _reload(work, "A correction's --plan, 10% changed", command, records.unchanged)

    def is_right(run: Measurement) -> bool:
        changed = work.rows // 10
        counts = [rf"\b{changed:,} changed", rf"\b{work.rows - changed:,} unchanged"]
        return all(re.search(count, run.output) for count in counts) and case.is_right(run)

    return replace(case, is_right=is_right)


def _upsert(work: Workload, description: str, change: Change) -> Case:
    command = work.on.psql(
        f"CREATE TEMPORARY TABLE incoming AS {STORED_RECEIPTS} WITH NO DATA",
        f"\\copy incoming FROM '{work.file(inputs.write_clean, change)}' {CSV_IN}",
        UPSERT,
    )
    return _reload(work, description, command, change)


def upsert(work: Workload) -> Case:
    return _upsert(work, "psql COPY and one upsert, 10% changed", records.tenth_changed)


def replay(work: Workload) -> Case:
    command = runjob("import_receipts", work.file(inputs.write_clean))
    return _reload(work, "A replay, all already present", command, records.unchanged)


def upsert_replay(work: Workload) -> Case:
    return _upsert(work, "psql COPY and one upsert, none changed", records.unchanged)


def export(work: Workload) -> Case:
    parameters = [f"manifest_id={LOADED_MANIFEST}", f"target={work.exported}"]
    return _export(work, "A pinned export to CSV", manage("runjob", "export_receipts", *parameters, "--verbosity=0"))


def copy_out(work: Workload) -> Case:
    query = f"{STORED_RECEIPTS} WHERE manifest_id = '{LOADED_MANIFEST}' ORDER BY receipt_id"
    command = work.on.psql(f"\\copy ({query}) TO '{work.exported}' (FORMAT csv, HEADER)")
    return _export(work, "psql \\copy out", command)


def spring_export(work: Workload) -> Case:
    command = _java(work, "ExportReceipts", LOADED_MANIFEST, work.exported)
    return _with_spring_repository(work, _export(work, "Spring Batch, paging reader and file writer", command))


def xlsx(work: Workload) -> Case:
    return load(work.tenth, "xlsx", runjob("import_receipts", work.tenth.file(write_workbook, suffix=".xlsx")))


def openpyxl(work: Workload) -> Case:
    def is_right(run: Measurement) -> bool:
        return f"Read {work.tenth.rows} records." in run.output

    command = [sys.executable, "-m", "benchmarks.read_workbook", work.tenth.file(write_workbook, suffix=".xlsx")]
    return Case("One read-only pass of openpyxl", work.tenth.rows, work.start_empty, command, is_right)


def bulk_create(work: Workload) -> Case:
    command = [sys.executable, "-m", "benchmarks.bulk_create", work.file(inputs.write_clean)]
    return load(work, "bulk_create, the clean file", command)


def sqlite(work: Workload) -> Case:
    return _on_sqlite(work, "SQLite, the clean file", clean(work))


def sqlite_bulk_create(work: Workload) -> Case:
    return _on_sqlite(work, "SQLite, bulk_create", bulk_create(work))


def _by_name(*functions: Callable[[Workload], Case]) -> dict[str, Callable[[Workload], Case]]:
    return {function.__name__.replace("_", "-"): function for function in functions}


# A case runs next to its baselines where it can, so that they meet the same load on the machine.
DEFAULT_CASES = _by_name(
    everyday,
    spring_everyday,
    everyday_tenth,
    copy,
    clean,
    spring_clean,
    dirty,
    processor,
    spring_processor,
    foreign_key,
    json_lines,
    fixed_width,
    gzip,
    update,
    sync,
    preview,
    upsert,
    replay,
    upsert_replay,
    export,
    copy_out,
    spring_export,
    xlsx,
    openpyxl,
)

# These would add minutes to every run, so they run only when --only names them.
ALL_CASES = DEFAULT_CASES | _by_name(bulk_create, sqlite, sqlite_bulk_create)
