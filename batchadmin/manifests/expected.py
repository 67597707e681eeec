"""Holds a manifest to what the launch says about its input."""

from collections.abc import Mapping
from typing import Any

from django import forms

from batchadmin.definition.manifests import CLAIMS, EXPECTED_COUNT, EXPECTED_SHA256, SOURCE_VERSION
from batchadmin.definition.parameters import label_of
from batchadmin.errors import InvalidJobParameters, ManifestMismatch
from batchadmin.repository.models import Manifest
from batchadmin.text import counted, quoted
from batchadmin.ways_forward import ByHand, Correct


def correction_of(manifest: Manifest) -> Correct:
    return Correct(manifest.manifest_id, manifest.pk, wording="submit a correction under a new id ({flag})")


def not_pinned_with(manifest: Manifest, name: str, field: forms.Field, value: Any) -> ManifestMismatch:
    problem = f"Manifest {manifest.manifest_id} was not pinned with"
    return ManifestMismatch(
        f"{problem} {quoted(value)} in {quoted(label_of(name, field))}, and a restart cannot change that.",
        [ByHand("leave it out"), correction_of(manifest)],
        command_line_cause=f"{problem} {name}={quoted(value)}, and a restart cannot change that.",
    )


def check_expected_digest(manifest: Manifest, params: Mapping[str, Any]) -> None:
    expected = (params.get(EXPECTED_SHA256) or "").lower()
    if expected and expected != manifest.sha256:
        raise ManifestMismatch(
            f"{manifest.shown_source} has SHA-256 {manifest.sha256}, but {expected} was expected; "
            "check that it is the right input, and that all of it arrived."
        )


def check_claims(manifest: Manifest, params: Mapping[str, Any]) -> None:
    check_expected_digest(manifest, params)
    expected = params.get(EXPECTED_COUNT)
    if expected not in (None, manifest.record_count):
        if manifest.record_count is None:
            problem = f"{manifest.job_name} does not count its file's records"
            raise InvalidJobParameters(
                f"{problem}; leave out {quoted(CLAIMS[EXPECTED_COUNT].label)}.",
                command_line_cause=f"{problem}; leave out {EXPECTED_COUNT}.",
            )
        raise ManifestMismatch(
            f"{manifest.shown_source} has {counted(manifest.record_count, 'record')}, but {expected:,} were expected; "
            "check that all of it arrived, and that the count leaves out titles, the header, totals and footers."
        )
    if params.get(SOURCE_VERSION) not in (None, manifest.version):
        raise not_pinned_with(manifest, SOURCE_VERSION, CLAIMS[SOURCE_VERSION], params[SOURCE_VERSION])
