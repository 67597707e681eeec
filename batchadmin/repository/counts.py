from dataclasses import dataclass

from batchadmin.repository.models import StepExecution


@dataclass(frozen=True)
class Counts:
    """Committed work only, so read = written + present + amended + filtered + rejected, and attempts add up."""

    read: int = 0
    written: int = 0
    present: int = 0
    amended: int = 0
    filtered: int = 0
    rejected: int = 0
    commits: int = 0
    rollbacks: int = 0
    read_skips: int = 0  # these three add up to `rejected`
    process_skips: int = 0
    write_skips: int = 0

    @classmethod
    def of(cls, step: StepExecution) -> "Counts":
        unreadable = step.read_skip_count or 0
        return cls(
            read=(step.read_count or 0) + unreadable,  # Spring Batch's column leaves those out
            written=step.write_count or 0,
            present=step.checkpoint.present_count,
            amended=step.checkpoint.amended_count,
            filtered=step.filter_count or 0,
            rejected=unreadable + (step.process_skip_count or 0) + (step.write_skip_count or 0),
            commits=step.commit_count or 0,
            rollbacks=step.rollback_count or 0,
            read_skips=unreadable,
            process_skips=step.process_skip_count or 0,
            write_skips=step.write_skip_count or 0,
        )

    def __add__(self, other: "Counts") -> "Counts":
        sums = {name: count + getattr(other, name) for name, count in vars(self).items()}
        return Counts(**sums)
