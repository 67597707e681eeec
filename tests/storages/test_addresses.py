from pathlib import Path

import pytest

from batchadmin import InvalidJobParameters, SourceField, TargetField
from batchadmin.definition.parameters import parse_parameters

pytestmark = pytest.mark.sqlite_only


def parsed(value, field=SourceField):
    return parse_parameters({"file": field()}, {"file": value}, {})["file"]


@pytest.mark.parametrize("field", [SourceField, TargetField])
def test_an_address_is_kept_as_it_is(disk, field):
    assert parsed("storage://disk/in/a b?.csv", field) == "storage://disk/in/a b?.csv"


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ("storage://bank/a.csv", "has no storage named"),
        ("storage://batchadmin/a.csv", "only for kept inputs"),
        ("storage://disk", "Add the file's name"),
        ("storage://disk/in/", "Add the file's name"),
        ("storage://disk//etc/a.csv", "cannot begin with a slash"),
        ("storage://disk/in/../a.csv", "between two slashes"),
        ("storage://disk/in//a.csv", "between two slashes"),
        ("storage://disk/in\\..\\a.csv", "backslash"),
        ("s3://bank/a.csv", "storage://ALIAS/NAME"),
        ("STORAGE://disk/a.csv", "storage://ALIAS/NAME"),
        (Path("storage://disk/a.csv"), "storage://ALIAS/NAME"),
    ],
)
def test_a_bad_address_is_refused(disk, value, problem):
    with pytest.raises(InvalidJobParameters, match=problem):
        parsed(value)


@pytest.mark.parametrize(
    "url",
    [
        "storage://bank:hunter2@bank.example/a.csv",
        "sftp://bank:hunter2@bank.example/a.csv",
        "https://bank.example/a?Signature=hunter2",
    ],
)
def test_the_refusal_of_a_url_does_not_repeat_its_secret(url):
    with pytest.raises(InvalidJobParameters) as refused:
        parsed(url)
    assert "hunter2" not in f"{refused.value} {refused.value.cause}"
