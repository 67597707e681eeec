from argparse import ArgumentParser
from dataclasses import asdict
from functools import partial
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import Any

from batchadmin import operations, queries
from batchadmin.definition.job import Job
from batchadmin.definition.registry import all_jobs, get_job
from batchadmin.engine import named_layouts
from batchadmin.engine.execution import celery_worker
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import InvalidJobParameters
from batchadmin.management import approving, scheduling
from batchadmin.management.base import (
    EXIT_FAILED,
    BatchCommand,
    exit_code_of,
    parse_assignments,
)
from batchadmin.management.output import record_reports, reports
from batchadmin.management.run_many import run_all
from batchadmin.management.subcommands import add_subcommands
from batchadmin.management.tokens import token_command
from batchadmin.operations import undelivered
from batchadmin.operations.recovering import to_resume
from batchadmin.operations.schedules import SCHEDULE_OPERATIONS
from batchadmin.operations.table import OPERATIONS, Operation, OperationRequest
from batchadmin.operations.undoing import undo_request
from batchadmin.reconciliation import records, table_counts
from batchadmin.reconciliation.balance import balance_of
from batchadmin.reconciliation.rejects_to_mend import write_rejects
from batchadmin.repository import saved_layouts
from batchadmin.repository.purging import KINDS
from batchadmin.retention import purge
from batchadmin.spring import indexes
from batchadmin.spring.repositories import get_repository
from batchadmin.text import counted


class Command(BatchCommand):
    help = "Inspects and operates job instances."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_subcommands(parser)

    def act(self, options: dict[str, Any]) -> int:
        match options["subcommand"]:
            case "restart":
                request = LaunchRequest.to_restart(
                    options["id"],
                    parse_assignments(options["parameters"]),
                    amend=options["amend"],
                    missing=options["missing"],
                )
                return self.launch(request, options, "restart")
            case "undo":
                return self._undo(options)
            case "approve" | "decline" as name:
                return approving.answer(self, name, options)
            case "scheduler":
                return scheduling.run_scheduler(self, options)
            case "schedules":
                self.emit(*scheduling.schedules_report(options))
            case name if name in SCHEDULE_OPERATIONS:
                scheduling.operate(self, name, options)
            case "worker":
                celery_worker.serve(options["concurrency"])
            case "indexes":
                statements = indexes.recommended(get_repository(options["repository"]))
                self.emit({"statements": statements}, "\n".join(statements))
            case "monitor":
                return self._monitor(options)
            case "purge":
                ages = {kind: options.get(f"{kind}_older_than") or options["older_than"] for kind in KINDS}
                counts = purge(ages, self.actor, delete=options["delete"])
                self.emit(*reports.purge_report(counts, is_done=options["delete"]))
            case "token":
                self.emit(*token_command(options, self.actor))
            case "jobs":
                self.emit(*reports.jobs_report(all_jobs()))
            case "layouts":
                self._layouts(get_job(options["job"]), options["delete"])
            case "list":
                rows = queries.list_instances(
                    options["status"] or (), queries.Search(options["job"] or ""), limit=options["limit"]
                )
                # Laying out a long table takes time, so it is not done for JSON.
                text = "" if self.as_json else reports.list_text(rows)
                self.emit({"instances": [asdict(row) for row in rows]}, text)
            case "show":
                self.emit(*reports.instance_report(queries.instance_detail(options["id"])))
            case "resume":
                candidates = to_resume(self.actor, options["job"], options["limit"])
                return run_all(self, candidates, json_key="instances", in_order=False)
            case "report":
                return self._reconcile(options["id"], options["csv"])
            case "rejects":
                self._write_rejects(options["id"], options["step"], Path(options["workbook"]))
            case "find":
                self.emit(*record_reports.outcomes_report(queries.look_up_record(options["key"], options["job"])))
            case "recover":
                recovered = operations.recover(self.actor)
                lines = [f"Instance {each} lost its worker, and can now be restarted." for each in recovered]
                self.emit({"recovered": recovered}, "\n".join(lines) or "No worker is lost.")
            case name:
                self._perform(OPERATIONS[name], options)
        return 0

    def _perform(self, operation: Operation, options: dict[str, Any]) -> None:
        outcome = operation.perform(OperationRequest(options["id"], self.actor), options)
        self.emit(queries.instance_detail(options["id"]).as_data(), outcome)

    def _monitor(self, options: dict[str, Any]) -> int:
        if options["resend"]:
            self.stderr.write(undelivered.resend(self.actor))
        if options["dismiss"]:
            self.stderr.write(undelivered.dismiss(self.actor))
        outstanding = operations.monitor(self.actor)
        self.emit(*reports.alerts_report(outstanding))
        return EXIT_FAILED if outstanding else 0

    def _layouts(self, job: Job, name_to_delete: str | None) -> None:
        if name_to_delete is not None:
            saved_layouts.delete(named_layouts.layout_named(job, job.team, name_to_delete), self.actor)
        self.emit(*reports.layouts_report(saved_layouts.of_job(job, job.team)))

    def _write_rejects(self, instance_id: int, step: str | None, path: Path) -> None:
        if path.suffix.lower() != ".xlsx":
            raise InvalidJobParameters(f"The rejects are written as a workbook, so end {path.name} in .xlsx.")
        with TemporaryFile() as workbook:
            count = write_rejects(instance_id, step, workbook)
            workbook.seek(0)
            try:
                with path.open("xb") as file:  # one that exists may hold a person's work
                    copyfileobj(workbook, file)
            except OSError as error:
                raise InvalidJobParameters(f"{path} could not be written: {error.strerror}.") from None
        self.emit(
            {"workbook": str(path), "records": count},
            f"Wrote {counted(count, 'reject')} to {path}. Mend them, and load that file with `runjob --mends`.",
        )

    def _undo(self, options: dict[str, Any]) -> int:
        if self.wants_differences(options):
            self.print_differences(partial(operations.preview_undo, options["id"]))
        elif options["plan"]:
            self.emit(*record_reports.undo_plan_report(operations.preview_undo(options["id"])))
        else:
            request = undo_request(options["id"], options["reason"], accept_unchecked=options["accept_unchecked"])
            if options["queue"]:
                return self.start(request, options, "undo")
            result = self.run_to_its_end(operations.admit_here(request, self.actor, "undo"))
            self.emit(asdict(result), record_reports.undo_text(options["id"], result))
            return exit_code_of(result)
        return 0

    def _reconcile(self, instance_id: int, listing: str | None) -> int:
        if listing and self.as_json:
            raise InvalidJobParameters("Give --csv or --json, not both.")
        if listing:
            self.print_csv(records.download(instance_id, listing))
            return 0
        balance = balance_of(instance_id)
        for each in balance.with_descendants():
            for step in each.steps:
                if step.table:
                    table_counts.remember(each.instance, step.name, step.table)
        self.emit(*record_reports.balance_report(balance))
        return 0 if balance.balanced else EXIT_FAILED
