"""What came of a launch form. Another process may find it out, so it can be stored as JSON."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from batchadmin.engine.corrections.before_launch import Findings
from batchadmin.engine.stored_rows.effect import Effect
from batchadmin.engine.stored_rows.records_preview import RecordsPreview
from batchadmin.errors import Refusal
from batchadmin.items.files.file_columns import FileColumns
from batchadmin.repository.models import Manifest
from batchadmin.ways_forward import ChooseColumns

_OF_A_MANIFEST = ("job_name", "record_count", "sha256", "size", "source", "file_options", "layouts")


@dataclass(kw_only=True)
class Preview:
    options: dict[str, str]  # as the instance would have them
    manifest: Manifest | None  # it is not stored, and may be a child's
    findings: Findings
    layout_options: dict[str, str] = field(default_factory=dict)  # of the saved layout that it names
    same_as: str = ""  # the manifest for whose bytes it would be skipped
    superseded: list[tuple[int, str]] = field(default_factory=list)
    inherited_max_rejects: int | None = None

    def as_data(self) -> dict[str, Any]:
        findings = self.findings
        manifest = {name: getattr(self.manifest, name) for name in _OF_A_MANIFEST} if self.manifest else None
        return vars(self) | {
            "manifest": manifest,
            "findings": {
                "effects": [each.for_storing() for each in findings.effects],
                "obstacles": [each.as_data() for each in findings.obstacles],
                "previews": [asdict(each) for each in findings.previews],
                "warnings": [each.as_data() for each in findings.warnings],
            },
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Preview":
        stored = data["findings"]
        findings = Findings(
            effects=list(map(Effect.from_data, stored["effects"])),
            obstacles=list(map(Refusal.from_data, stored["obstacles"])),
            previews=list(map(RecordsPreview.from_data, stored["previews"])),
            warnings=list(map(Refusal.from_data, stored["warnings"])),
        )
        manifest = Manifest(**data["manifest"]) if data["manifest"] else None
        return cls(**{**data, "manifest": manifest, "findings": findings})


@dataclass(kw_only=True)
class LaunchOutcome:
    launched: int | None = None  # the instance
    preview: Preview | None = None
    refusal: Refusal | None = None
    has_changed_since: bool = False  # the preview is no longer the one that was confirmed
    columns: list[FileColumns] = field(default_factory=list)  # for each step that reads the file
    offered_layouts: list[str] = field(default_factory=list)  # those that were saved from the same headings
    downloads: dict[str, str] = field(default_factory=dict)  # by kind, the name in the storage

    @property
    def asks_for_columns(self) -> bool:
        ways = self.refusal.ways_forward if self.refusal else ()
        return bool(self.columns) and any(isinstance(way, ChooseColumns) for way in ways)

    def as_data(self) -> dict[str, Any]:
        return vars(self) | {
            "preview": self.preview.as_data() if self.preview else None,
            "refusal": self.refusal.as_data() if self.refusal else None,
            "columns": [asdict(each) for each in self.columns],
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "LaunchOutcome":
        parts = {
            "preview": Preview.from_data(data["preview"]) if data.get("preview") else None,
            "refusal": Refusal.from_data(data["refusal"]) if data["refusal"] else None,
            "columns": list(map(FileColumns.from_data, data.get("columns", []))),
        }
        return cls(**{**data, **parts})
