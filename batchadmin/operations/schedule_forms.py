"""The arguments of the operations on a schedule."""

import re
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from django import forms

from batchadmin.operations.forms import MAX_TEXT_LENGTH, NOTE_HELP, REASON_HELP, OperationForm, TextField

_DAY = r"[12]\d{3}-\d\d-\d\d"
_MOMENT = rf"{_DAY}[T ]\d\d:\d\d(:\d\d)?(Z|[-+]\d\d:\d\d)?"
_NO_REASON = f"Give a reason, of at most {MAX_TEXT_LENGTH:,} characters."
_NO_DAY = "Give a day such as 2026-01-31, or a time such as 2026-01-31T03:00."


class DayOrMomentField(forms.CharField):
    """A time without an offset is one of the schedule's zone."""

    def clean(self, value: Any) -> date | None:
        text = super().clean(value)
        if not text:
            return None
        with suppress(ValueError):
            if re.fullmatch(_DAY, text, re.ASCII):
                return date.fromisoformat(text)
            if re.fullmatch(_MOMENT, text, re.ASCII):
                return datetime.fromisoformat(text)
        raise forms.ValidationError(_NO_DAY, code="invalid")


class PauseForm(OperationForm):
    reason = TextField(help_text=REASON_HELP)

    messages = {("reason", "required"): _NO_REASON, ("reason", "max_length"): _NO_REASON}


class RangeForm(OperationForm):
    first = DayOrMomentField(label="From", help_text="The first day, such as 2026-01-31, or the first slot's time.")
    last = DayOrMomentField(
        label="To", required=False, help_text="The last day or time. By default, the same as the first."
    )

    flags = {"first": "--from", "last": "--to"}
    messages = {
        ("first", "required"): _NO_DAY,
        ("first", "invalid"): _NO_DAY,
        ("last", "invalid"): _NO_DAY,
        **PauseForm.messages,
    }

    def clean(self) -> dict[str, Any]:
        if not self.cleaned_data.get("last"):
            self.cleaned_data["last"] = self.cleaned_data.get("first")
        return self.cleaned_data


class SkipForm(RangeForm):
    reason = TextField(help_text=REASON_HELP)


class BackfillForm(RangeForm):
    reason = TextField(required=False, label="Note (optional)", help_text=NOTE_HELP)
