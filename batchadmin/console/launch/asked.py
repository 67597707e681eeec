"""What an operator has sent from a launch form."""

from dataclasses import dataclass, field, replace

from batchadmin.definition.job import Job
from batchadmin.definition.manifests import EXPECTED_SHA256
from batchadmin.engine.request import LaunchRequest
from batchadmin.teams import NO_TEAM


@dataclass(frozen=True, kw_only=True)
class Asked:
    """It holds only plain data, so that it can be stored as JSON."""

    values: dict[str, str]  # of each parameter as the form shows it, the blank ones too
    errors: dict[str, list[str]] = field(default_factory=dict)  # of the form. With any, nothing more is checked.
    team: str = NO_TEAM  # to whose folders the form was confined
    corrects: str | None = None
    mends: str | None = None
    missing: str = ""
    note: str = ""
    launches: bool = False  # otherwise it only previews
    notice: str = ""  # to show above the preview

    # What the preview showed, if the launch confirms one.
    sha256: str = ""
    layout_options: dict[str, str] = field(default_factory=dict)
    fingerprint: str = ""
    amend: bool = False

    def request(self, job: Job) -> LaunchRequest:
        """The request to preview. It never has `amend`, so that the preview finds out whether that is needed."""
        given = {name: value for name, value in self.values.items() if value}
        request = LaunchRequest.to_launch(job, given, corrects=self.corrects, mends=self.mends, missing=self.missing)
        return replace(request, must_be_new=True, note=self.note, team=self.team)

    def confirming_request(self, job: Job) -> LaunchRequest:
        """The request to launch. It is refused unless the input has the bytes that were previewed."""
        asked = self
        if self.sha256 and EXPECTED_SHA256 in job.option_fields:
            asked = replace(self, values={**self.values, EXPECTED_SHA256: self.sha256})
        return replace(asked.request(job), amend=self.amend)
