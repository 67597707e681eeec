"""The lists from which an operator chooses each field's column, and the option `columns` that their answers make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from batchadmin.items.files.file_columns import FieldToFill, FileColumn, FileColumns

PREFIX = ":column:"


@dataclass(frozen=True)
class ColumnChoice:
    field: FieldToFill
    options: list[tuple[str, str]]  # each with its value and its text
    suggestion: str

    @property
    def input_name(self) -> str:
        return PREFIX + self.field.name

    @property
    def selected(self) -> str:
        return self.field.choice or self.suggestion


def choices_for(files: Sequence[FileColumns], *, suggests: bool) -> list[ColumnChoice]:
    """Steps that read the same field share one list, as they share the option.

    A list that is folded away must suggest nothing, or its suggestion would be confirmed unseen.
    """
    choices: dict[str, ColumnChoice] = {}
    for file in files:
        listed = {column.choice: _text(column) for column in file.columns}
        for field in file.fields:
            none = "Choose a column" if field.is_required else "None: leave it empty"
            options = {"": none, **listed}
            options.setdefault(field.choice, field.choice)  # a sum of two columns
            choices.setdefault(
                field.name, ColumnChoice(field, list(options.items()), field.suggestion if suggests else "")
            )
    return list(choices.values())


def _text(column: FileColumn) -> str:
    heading = column.heading
    if column.choice.startswith("#"):  # it has no heading, or shares it
        number = f"Column {column.choice.removeprefix('#')}"
        heading = number if heading in ("", column.choice) else f"{heading} ({number.lower()})"
    return f"{heading}: {' · '.join(column.samples)}" if column.samples else heading


def unused_columns(files: Sequence[FileColumns], choices: Sequence[ColumnChoice]) -> list[str]:
    """Those that no step reads, and that are not suggested either."""
    suggested = {choice.suggestion for choice in choices}
    read = {column.choice for file in files for column in file.columns if column.is_read}
    columns = files[0].columns if files else []
    return [_text(each) for each in columns if each.choice not in read | suggested and (each.heading or each.samples)]


def answers_in(
    posted: Mapping[str, str], files: Sequence[FileColumns], *, is_confirming: bool, had_suggestions: bool
) -> str:
    """The operator's choices that differ from how the file was read, written as the option `columns`.

    With `is_confirming`, the operator was asked about the columns, so a field that is left without one has none.
    Without it, a suggestion does not count.
    """
    answers = {}
    for choice in choices_for(files, suggests=had_suggestions):
        field = choice.field
        answer = posted.get(choice.input_name, field.choice)
        if choice.suggestion and answer == choice.suggestion and not is_confirming:
            continue
        says_none = is_confirming and not answer and not field.is_required
        if answer in dict(choice.options) and (answer != field.choice or says_none):
            answers[field.name] = answer
    return ";".join(f"{name}={answer}" for name, answer in answers.items())
