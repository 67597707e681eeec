"""What the commands say about schedules."""

from collections.abc import Sequence

from batchadmin.management.output.text import Report, lines, table
from batchadmin.operations.backfilling import PlannedSlot
from batchadmin.queries.schedules import ScheduleRow, SlotRow
from batchadmin.repository.scheduler_heartbeats import Schedulers
from batchadmin.text import counted, local_time


def schedules_report(rows: Sequence[ScheduleRow], schedulers: Schedulers, slots: Sequence[SlotRow] = ()) -> Report:
    data = {
        "schedulers": {"alive": schedulers.alive, "last_seen": schedulers.last_seen},
        "schedules": [row.as_data() for row in rows],
        "slots": [slot.as_data() for slot in slots],
    }
    slot_cells = ([str(slot.time), slot.state, str(slot.instance or ""), slot.note] for slot in slots)
    text = lines(
        _schedulers_line(schedulers),
        *map(_schedule_text, rows),
        "" if rows else "No job has a schedule.",
        table(["Slot", "State", "Instance", "Note"], slot_cells),
    )
    return data, text


def _schedulers_line(schedulers: Schedulers) -> str:
    if schedulers.alive:
        return f"Alive: {counted(schedulers.alive, 'scheduler')}."
    if schedulers.last_seen:
        return f"No scheduler is alive. The last was seen at {local_time(schedulers.last_seen)}."
    return "No scheduler has run yet. Start one with `manage.py batch scheduler`."


def _schedule_text(row: ScheduleRow) -> str:
    assert row.job.schedule
    parts = [f"{row.job.name}: {row.job.schedule.in_words}"]
    if row.state and row.is_paused:
        parts.append(f"  paused by {row.state.paused_by}: {row.state.pause_reason}")
    elif row.next_slot:
        parts.append(f"  next run: {row.next_slot.due.astimezone(row.job.schedule.zone):%Y-%m-%d %H:%M %Z}")
    if row.needing_a_person:
        parts.append("  slots: " + ", ".join(f"{count:,} {state}" for state, count in row.needing_a_person.items()))
    parts += [f"  problem: {line}" for line in row.problem.splitlines()]
    return lines(*parts)


def backfill_report(planned: Sequence[PlannedSlot]) -> Report:
    cells = ([str(each.row.time), "yes" if each.will_run else "no", each.note] for each in planned)
    count = sum(each.will_run for each in planned)
    text = lines(
        table(["Slot", "Would run", "Note"], cells), f"{counted(count, 'slot')} would run. Nothing was changed."
    )
    return {"slots": [each.as_data() for each in planned]}, text
