import pytest

from batchadmin import DuplicateInput, launch
from tests.console.support import post

pytestmark = pytest.mark.django_db(transaction=True)


def test_verify_notes_downloads_and_the_audit(console, operator, failed, instance_url, bad_third):
    original = bad_third.read_bytes()
    bad_third.write_text("changed")
    assert "The input has changed" in post(console, f"{instance_url}verify/")
    bad_third.write_bytes(original)
    assert "The input has changed" not in console.get(f"{instance_url}plan/").text
    assert "is as it was pinned" in post(console, f"{instance_url}verify/")
    (
        post(console, f"{instance_url}note/", note="Rang the supplier"),
        post(console, f"{instance_url}note/", note="Rang the supplier"),
    )
    with pytest.raises(DuplicateInput):
        launch("import_receipts", manifest_id="N", source=bad_third)

    def audited(**query):
        return [(each.name, each.refused, each.subject[-1]) for each in console.get("/audit/", query).context["rows"]]

    assert audited(refused="on") == [("launch", True, "N"), ("verify", True, "M")]
    assert audited(actor=operator.username) == [("note", False, "M"), ("verify", False, "M"), ("verify", True, "M")]
    download = console.get(f"{instance_url}accepted.csv")
    assert "attachment" in download["Content-Disposition"] and download.getvalue().count(b"written") == 2
    assert "record 2, line 3" in console.get("/manifests/", {"key": "R2"}).text
