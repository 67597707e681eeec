"""Walks a job's flow in one execution: skips, starts and closes steps, and follows their transitions."""

from functools import partial

from batchadmin import db, signals
from batchadmin.db import limits
from batchadmin.definition.approval import Approval
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.composites import FlowStep, JobStep, Split
from batchadmin.definition.external import ExternalStep
from batchadmin.definition.flow import Flow, Node, Pause, past_pauses
from batchadmin.definition.job import Job
from batchadmin.definition.steps import Decision, TaskStep
from batchadmin.definition.transitions import COMPLETED, FAILED, End, Fail
from batchadmin.definition.undo import UndoStep
from batchadmin.engine.approvals.gate import Gate
from batchadmin.engine.chunks.step_definitions import refuse_unless_accepted
from batchadmin.engine.execution.child_job import RunExecution, abandon_children, run_child
from batchadmin.engine.execution.chunk_step import run_chunk_step
from batchadmin.engine.execution.split import run_branches
from batchadmin.engine.external.runner import ExternalRunner
from batchadmin.engine.launch import job_changes
from batchadmin.engine.launch.admit import ParentStep
from batchadmin.engine.launch.restart_refusals import refuse_if_steps_were_replaced
from batchadmin.engine.launch.restart_rules import (
    Move,
    describe_move,
    fail_if_skipping_work,
    next_move,
)
from batchadmin.engine.leases.ownership import Ownership
from batchadmin.engine.leases.stop_signals import Interruption
from batchadmin.engine.run_log import CapturedLog, RunLogger, log_traceback
from batchadmin.engine.steps.endings import Failed, Stopped
from batchadmin.engine.steps.retry import Retrier
from batchadmin.engine.steps.run import Run, pinned_manifest
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.engine.undo.running import run_undo
from batchadmin.errors import BatchError, FlowFailed, StartLimitExceeded
from batchadmin.repository import (
    exports,
    external_calls,
    instance_state,
    instances,
    manifests,
    parameters,
    partitions,
    permitted,
    step_history,
    steps,
)
from batchadmin.repository.models import InstanceSummary, Status
from batchadmin.storages import local_copies

SKIPPED = "SKIPPED"


class FlowRunner:
    def __init__(
        self,
        job: Job,
        summary: InstanceSummary,
        owner: Ownership,
        interrupted: Interruption,
        run_execution: RunExecution,
        captured: CapturedLog,
    ) -> None:
        self._captured = captured
        self._job = job
        self._summary = summary
        self._owner = owner
        self._interrupted = interrupted
        self._run_execution = run_execution
        self._params = parameters.load_all(summary.last_execution_id)
        self._gate = Gate(job, summary, self._params, owner, self.log())

    def log(self, step: str = "") -> RunLogger:
        where = {"instance": self._summary.pk, "execution": self._summary.last_execution_id}
        return RunLogger("batchadmin", self._captured, job=self._job.name, step=step, **where)

    def run_job(self) -> str:
        """Returns the job's exit code, or raises Failed or Stopped."""
        self.log().info("%s: instance %s, attempt %s started", self._summary, self._summary.pk, self._summary.attempts)
        manifest = manifests.light().filter(pk=self._summary.pk).first()
        if manifest and manifest.same_as:
            twin = permitted.manifest_name_for(permitted.team_of(self._summary), manifest.same_as)
            self.log().info("%s is skipped: it has the same bytes as %s", self._summary, twin)
            return SKIPPED
        self._refuse_later_changes()
        self._gate.before_the_steps()
        return self._run_flow(self._job.flow)

    def _refuse_later_changes(self) -> None:
        """A deploy can come between the launch, which checked the job, and the worker that runs it."""
        history = step_history.history(self._summary.pk)
        refuse_if_steps_were_replaced(self._job, self._summary, history)
        changes = list(job_changes.new_steps_ahead(self._job, self._summary, history))
        refuse_unless_accepted(changes, self._summary.accepted_changes or [])
        if self._summary.step_names != self._job.step_names:  # the next restart is compared with what really ran
            with self._owner.fenced():
                instance_state.note_step_names(self._summary, self._job.step_names)

    def _run_flow(self, flow: Flow) -> str:
        pauses_taken = self._summary.pauses_taken
        target = past_pauses(flow.start, pauses_taken)
        code = COMPLETED
        handling: Failed | None = None  # the failure whose handlers are running
        while isinstance(target, str):
            node = flow[target]
            try:
                code = self._visit(node)
            except Stopped:
                if handling:
                    raise handling.passed_on(final=True) from None
                raise
            except Failed as failed:
                route = node.route(FAILED)
                if route is None or failed.final:
                    raise (handling or failed).passed_on(final=failed.final) from None
                code = FAILED
                if not route.gives_up and handling is None:
                    handling = failed
            chosen = node.after(code)
            target = fail_if_skipping_work(flow, node, chosen, step_history.history(self._summary.pk))
            if isinstance(target, Fail) and target is not chosen:
                raise Failed(FlowFailed(target.message), final=True)
            target = past_pauses(target, pauses_taken)
        if isinstance(target, Pause):
            raise Stopped([(self._summary.pk, target.key)])
        if isinstance(target, Fail):
            raise handling or Failed(FlowFailed(f"{target.message} (Step {node.step.name} ended {code}.)"))
        if isinstance(target, End):
            return target.exit_code
        return COMPLETED if code == FAILED else code  # a last step that was given up does not fail the flow

    def _run_branch(self, flow: Flow) -> str:
        with self._owner.tagging_transactions():  # in the branch's own thread
            return self._run_flow(flow)

    def _visit(self, node: Node) -> str:
        name = node.step.name
        history = step_history.history(self._summary.pk).get(name)
        move = next_move(node, history)
        if move is not Move.SKIP:
            self._raise_if_stopping()
            if isinstance(node.step, JobStep):
                self._gate.before_a_child(node.step)
        description = describe_move(move, node, history)
        self.log(name).info("%s step %s: %s", self._job.name, name, description)
        if history and move is Move.SKIP:
            self._gate.on_skipping(inner.step for inner in node.walk())
            return history.exit_code
        if move is Move.BLOCKED:
            advice = "raise that limit, or abandon the instance"
            raise Failed(StartLimitExceeded(f"Step {name} is {description}; {advice}."), final=True)

        resumed = history if move is Move.RESUME else None
        run = Run.of(self._job, name, self._summary, self._params, resumed.last.context.decode() if resumed else {})
        run.state.captured_log = self._captured
        self._captured.save()
        total = pinned_manifest(run).count_in(name) if name in self._job.manifest_steps else None
        with self._owner.fenced():
            row = steps.start(
                self._summary.last_execution_id,
                name,
                node.step.kind,
                resumed,
                total,
                reruns=node.step.allow_start_if_complete,
            )
        runner = StepRunner(run, row, self._owner, self._raise_if_stopping)
        signals.step_started.send_robust(self._job, run=run, position=row.checkpoint.position)
        session = db.current_session()
        try:
            self._work(node, runner, resumed.child if resumed else None)
        except (Stopped, KeyboardInterrupt) as stop:
            self._close(node, runner, Status.STOPPED, rolled_back=isinstance(stop, KeyboardInterrupt))
            raise
        except BaseException as error:
            raise self._fail(node, runner, error, session) from None
        signals.step_finished.send_robust(self._job, run=run, status=Status.COMPLETED.value)
        return run.exit_code

    def _work(self, node: Node, runner: StepRunner, launched: int | None) -> None:
        step = node.step
        match step:
            case ExternalStep():
                retrier = Retrier(step.retry, runner)
                retrier.run(lambda: ExternalRunner(step, runner, retrier).run())
            case ChunkStep():
                retrier = Retrier(step.retry, runner)
                retrier.run(partial(run_chunk_step, step, runner, retrier, self._interrupted))
            case TaskStep():
                Retrier(step.retry, runner).run(partial(runner.run_task, step))
                local_copies.note_possible_changes()
            case UndoStep():
                run_undo(runner)
            case Approval():
                self._gate.at_step(step)
                runner.complete(COMPLETED)
            case Decision():
                runner.decide(step, node)
            case FlowStep():
                runner.complete(self._run_flow(step.flows[0]))
            case Split():
                run_branches(step.flows, self._run_branch, self._interrupted)
                runner.complete(COMPLETED)
            case JobStep():
                parent = ParentStep(self._owner, runner.row.pk, self._summary.pk)
                runner.complete(run_child(step, runner.run, parent, launched, self._run_execution))

    def _fail(self, node: Node, runner: StepRunner, error: BaseException, session: object) -> BaseException:
        """Records the step's failure, and returns what to raise."""
        failed = runner.failed_with(error)
        failed.step_id = failed.step_id or runner.row.pk
        limits.explain(failed.error)
        failure = failed.as_failure()
        if not isinstance(error, Failed | BatchError):  # ours say all there is to say
            log_traceback(failure, runner.run.log_fields)
        self._captured.add("ERROR", node.step.name, str(failure))
        db.drop_broken_connection()
        if isinstance(node.step, ChunkStep) and external_calls.count_unrecorded(self._summary.pk, node.step.name):
            failed.final = True  # a fallback would make those calls a second time
        route = node.route(FAILED)
        if isinstance(node.step, ChunkStep) and exports.may_be_published(runner.row.pk):
            failed.final = True  # and here it would deliver the file a second time
        if route and route.gives_up and db.current_session() is not session:
            failed.final = True  # later steps would lack the lost connection's role and variables
        status = Status.ABANDONED if route and route.gives_up and not failed.final else Status.FAILED
        if not self._close(node, runner, status, rolled_back=True, message=str(failure)):
            failed.final = True  # its last commit went through after all, so a restart goes on from its success
        return failed if isinstance(error, Exception) else error

    def _close(self, node: Node, runner: StepRunner, status: Status, *, rolled_back: bool, message: str = "") -> bool:
        db.drop_broken_connection()
        own_work = isinstance(node.step, TaskStep | ChunkStep | Decision)
        with self._owner.fenced():
            partitions.fence_out([runner.row.pk])
            closed = steps.close(runner.row.pk, status, message, rolled_back=rolled_back and own_work)
            if closed and status == Status.ABANDONED:
                names = [inner.step.name for inner in node.walk()]
                steps.give_up(self._summary.pk, names)
                abandon_children(self._summary.pk, names, runner.run)
        ended_as = status if closed else Status.COMPLETED
        signals.step_finished.send_robust(self._job, run=runner.run, status=ended_as.value)
        return closed

    def _raise_if_stopping(self) -> None:
        db.let_others_write()
        executions = [self._summary.last_execution_id, self._owner.lease_id]
        if self._interrupted.is_set() or instances.stop_was_asked(executions):
            raise Stopped
