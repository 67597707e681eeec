"""The arguments of the operations. The same form checks them in the console, the admin and the command line."""

from typing import Any

from django import forms
from django.core.validators import ProhibitNullCharactersValidator

from batchadmin.errors import InvalidJobParameters

MAX_TEXT_LENGTH = 2000
REASON_HELP = "Why you are doing this, for the audit log."
NOTE_HELP = "A note for the audit log."

_TOO_LONG = f"Keep the note to {MAX_TEXT_LENGTH:,} characters."
_NO_REASON_TO_ABANDON = f"Give a reason for abandoning, of at most {MAX_TEXT_LENGTH:,} characters."
_NO_REASON_TO_UNDO = f"Give a reason for the undo, of at most {MAX_TEXT_LENGTH:,} characters."
_NO_REASON_FOR_ANSWER = f"Give a reason for your answer, of at most {MAX_TEXT_LENGTH:,} characters."
_NO_OUTCOME = "Say whether the call happened or not."


class TextField(forms.CharField):
    """Text from an operator. It may hold NUL, because the audit log escapes what a database would refuse."""

    def __init__(self, *, max_length: int | None = MAX_TEXT_LENGTH, **options: Any) -> None:
        super().__init__(max_length=max_length, widget=forms.TextInput({"autocomplete": "off"}), **options)
        self.validators = [each for each in self.validators if not isinstance(each, ProhibitNullCharactersValidator)]


class OperationForm(forms.Form):
    """The base of each operation's form, and the form of an operation that takes no arguments."""

    # The fields that follow the id on the command line. Each other field is a flag.
    positional: tuple[str, ...] = ()
    flags: dict[str, str] = {}  # by field name, those that are not named after their field
    # Whole sentences to use in place of Django's messages, by field name and error code.
    messages: dict[tuple[str, str | None], str] = {}

    def arguments(self) -> dict[str, Any]:
        """Returns the cleaned data, or raises the first error as a refusal."""
        if self.is_valid():
            return self.cleaned_data
        name, errors = next(iter(self.errors.as_data().items()))
        error = errors[0]
        raise InvalidJobParameters(self.messages.get((name, error.code), f"{name}: {error.messages[0]}"))


class RestartForm(OperationForm):
    reason = TextField(required=False, label="Note (optional)", help_text=NOTE_HELP)

    messages = {("reason", "max_length"): _TOO_LONG}


class AbandonForm(OperationForm):
    reason = TextField(help_text=REASON_HELP)

    messages = {("reason", "required"): _NO_REASON_TO_ABANDON, ("reason", "max_length"): _NO_REASON_TO_ABANDON}


class UndoForm(OperationForm):
    reason = TextField(help_text=REASON_HELP)
    accept_unchecked = forms.BooleanField(
        required=False, help_text="Remove rows even if they could not be checked for later edits."
    )

    messages = {("reason", "required"): _NO_REASON_TO_UNDO, ("reason", "max_length"): _NO_REASON_TO_UNDO}


class SettleForm(OperationForm):
    key = TextField(required=False, max_length=None, help_text="The record's key, or the idempotency key.")
    outcome = forms.ChoiceField(choices=[("happened", "It happened"), ("not-happened", "It did not happen")])
    result = TextField(required=False, help_text="Text for the step's record function, such as a charge's id.")
    reason = TextField(help_text=REASON_HELP)

    positional = ("key", "outcome")
    messages = {
        ("outcome", "required"): _NO_OUTCOME,
        ("outcome", "invalid_choice"): _NO_OUTCOME,
        ("result", "max_length"): _TOO_LONG,
        ("reason", "required"): "Give a reason: say what you found at the other end.",
        ("reason", "max_length"): _TOO_LONG,
    }


class AnswerForm(OperationForm):
    reason = TextField(help_text=REASON_HELP)

    messages = {("reason", "required"): _NO_REASON_FOR_ANSWER, ("reason", "max_length"): _NO_REASON_FOR_ANSWER}


class NoteForm(OperationForm):
    note = TextField(help_text="The text of the note.")

    positional = ("note",)
    messages = {("note", "required"): "Write the note first.", ("note", "max_length"): _TOO_LONG}


def checked_note(note: str) -> str:
    """Checks the optional note of a launch or a restart."""
    return str(RestartForm({"reason": note}).arguments()["reason"])


def checked_reason(reason: str) -> str:
    """Checks the reason for abandoning."""
    return str(AbandonForm({"reason": reason}).arguments()["reason"])
