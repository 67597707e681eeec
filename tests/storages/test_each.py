import os
import time

import pytest

from batchadmin.engine.launch.arrivals import Readiness, Sighting
from batchadmin.models import Manifest
from batchadmin.storages.patterns import files_matching
from jobs.models import Receipt
from tests.storages.inputs import as_a_new_process, receipts

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def each(manage):
    def run(store, *flags, pattern="in/*.csv"):
        as_a_new_process()
        code, output = manage(
            "runjob", "import_receipts", f"--each=storage://{store.alias}/{pattern}", *flags, "--json"
        )
        if "files" not in output:
            return code, output["error"]["message"]
        return code, {file["name"].rpartition("/")[2]: file["outcome"].split()[0] for file in output["files"]}

    return run


def deliver(store, name, content, hours_ago=48):
    address = store.put(name, content)
    if store.alias != "s3":
        os.utime(store.path / name, (time.time() - hours_ago * 3600,) * 2)
    return address


def test_each_file_is_loaded_once_and_downloaded_again_only_if_it_changes(remote, each, downloads):
    for number in (10, 9):
        deliver(remote, f"in/{number}.csv", receipts(number))
    assert each(remote) == (0, {"9.csv": "COMPLETED", "10.csv": "COMPLETED"})
    assert each(remote) == (0, {"9.csv": "passed", "10.csv": "passed"}) and downloads == ["in/9.csv", "in/10.csv"]
    deliver(remote, "in/9.csv", receipts(8), hours_ago=47)
    assert each(remote) == (4, {"9.csv": "REFUSED.", "10.csv": "passed"}) and downloads[2:] == ["in/9.csv"]
    deliver(remote, "in/9.csv", receipts(9), hours_ago=46)
    assert each(remote)[0] == each(remote)[0] == 0 and len(downloads) <= 4 and Receipt.objects.count() == 2


def test_a_marker_is_awaited(remote, each):
    deliver(remote, "in/a.csv", receipts(1))
    assert each(remote, "--marker=.done", pattern="in/*") == (0, {"a.csv": "left"})
    remote.put("in/a.csv.done", b"")
    assert each(remote, "--marker=.done", pattern="in/*") == (0, {"a.csv": "COMPLETED"})


def test_an_object_needs_no_settling_but_a_file_does_whatever_the_servers_clock_says(s3, sftp):
    waits = []

    def grow(seconds):
        waits.append(seconds)
        deliver(sftp, "a.csv", receipts(1, 2), hours_ago=5)

    readiness = Readiness(3600, sleep=grow)
    assert readiness.is_whole(Sighting.of(s3.put("a.csv", receipts(1)))) and not waits
    assert not readiness.is_whole(Sighting.of(deliver(sftp, "a.csv", receipts(1), hours_ago=5))) and waits


@pytest.mark.parametrize("alias", ["s3", "sftp", "disk"])
def test_patterns_match_as_they_do_on_a_disk(request, alias, tmp_path):
    store = request.getfixturevalue(alias)
    for name in ("a.csv", "in/b.csv", "in/.c.csv", "in/d.txt", "in/x/e.csv", "in/x/y/f.csv", "in/g.csv/h"):
        store.put(name, b"")
        (tmp_path / "plain" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "plain" / name).touch()
    for pattern in ("*.csv", "in/*.csv", "in/b.csv", "*/?/*.csv", "in/**/*.csv", "**", "in/[a-c].*"):
        plain = [os.path.relpath(each, tmp_path / "plain") for each in files_matching(f"{tmp_path}/plain/{pattern}")]
        found = files_matching(f"storage://{alias}/{pattern}")
        assert plain and sorted(found) == [f"storage://{alias}/{each}" for each in sorted(plain)]


def test_an_outage_is_not_an_empty_folder(remote, each):
    deliver(remote, "in/a.csv", receipts(1))
    with remote.failing():
        code, message = each(remote)
    assert code == 2 and "is unavailable" in message and not Manifest.objects.exists()


def test_a_mistaken_folder_is_refused(sftp, each):
    assert each(sftp) == (2, "There is no folder storage://sftp/in; check the pattern, and that it is mounted.")


def test_a_file_that_is_denied_or_oddly_named_holds_up_no_other(s3, each):
    for number, name in enumerate(["a.csv", "b\\b.csv", "c.csv"]):
        s3.put(f"in/{name}", receipts(number))
    with s3.failing(403, when=lambda method, path: path.endswith("a.csv")):
        assert each(s3) == (2, {"a.csv": "REFUSED.", "b\\b.csv": "REFUSED.", "c.csv": "COMPLETED"})
