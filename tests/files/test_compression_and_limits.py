import gzip
import hashlib
import io
import resource
import zipfile

import pytest

from batchadmin import UnreadableInput, launch
from tests.files.support import paid, receipts, rejects, workbook_of
from tests.how_to import in_a_process
from tests.support import HEADER, receipt

CONTENT = b"Supplier,Amount\nAsh,1.00\nElm,2.50\n"


def zipped(method=zipfile.ZIP_DEFLATED, **members):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", method) as writer:
        for name, content in members.items():
            writer.writestr(name, content)
    return archive.getvalue()


PACKED = {
    "gzip": lambda: gzip.compress(CONTENT),
    "gzip in two parts": lambda: gzip.compress(CONTENT[:20]) + gzip.compress(CONTENT[20:]),
    "zip": lambda: zipped(a=CONTENT),
    "zip from a Mac": lambda: zipped(**{"in/": b"", "in/a.csv": CONTENT, "__MACOSX/in/._a.csv": b"x"}),
    "JSON Lines": lambda: gzip.compress(b'{"supplier": "A", "amount": 1}\n{"supplier": "B", "amount": 2.5}'),
    "workbook": lambda: zipped(a=workbook_of([["Supplier", "Amount"], ["Ash", 1], ["Elm", 2.5]])),
}


@pytest.mark.parametrize("pack", PACKED.values(), ids=PACKED)
def test_a_packed_file_loads_under_the_digest_of_what_arrived(files, pack):
    content = pack()
    assert files.loads(content, chunk_size=1).manifest.sha256 == hashlib.sha256(content).hexdigest()
    assert paid() == (2, "3.50")


@pytest.mark.parametrize("partitions", [None, 3])
@pytest.mark.parametrize("pack", [gzip.compress, lambda content: zipped(a=content)])
def test_a_packed_file_resumes_in_the_middle(files, pack, partitions):
    rows = [receipt(number, "x" if number == 2000 else None) for number in range(3000)]
    source = files.save(pack("\n".join([HEADER, *rows]).encode()))
    arguments = {"manifest_id": "M", "source": source, "chunk_size": 400, "partitions": partitions}
    assert launch("import_receipts", **arguments).status == "FAILED"
    assert launch("import_receipts", **arguments, max_rejects=1).status == "COMPLETED"
    assert (len(receipts("pk")), rejects("line")) == (2999, [2002])


REFUSED = {
    "cut short": (lambda: gzip.compress(CONTENT)[:-6], "gzip file is damaged or cut short"),
    "wrong checksum": (lambda: zipped(zipfile.ZIP_STORED, a=CONTENT).replace(b"2.50", b"9.50"), "damaged"),
    "half a zip": (lambda: zipped(a=CONTENT)[:-30], "not a readable xlsx workbook or zip archive"),
    "two files": (lambda: zipped(a=CONTENT, b=CONTENT), "holds 2 files, 'a', 'b'"),
    "another method": (lambda: zipped(zipfile.ZIP_BZIP2, a=CONTENT), "not packed with Deflate"),
    "packed twice": (lambda: gzip.compress(gzip.compress(CONTENT)), "compressed twice"),
}


@pytest.mark.parametrize(("pack", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_damaged_or_unclear_archive_is_refused(files, pack, cause):
    files.asks(pack(), cause)


TOO_LARGE = {
    "a gzip bomb": (
        lambda: gzip.compress(CONTENT) + gzip.compress(b"\n" * 2**24) * 200,
        "more than 300 times its size",
    ),
    "a zip bomb": (lambda: zipped(a=CONTENT + b"\n" * 2**26), "more than 300 times its size"),
    "a wide header": (lambda: ("Supplier,Amount" + ",xy" * 100_000 + "\n") * 100, "more than 16,384 columns"),
    "wide rows": (lambda: CONTENT.decode() + ("Ash,1.00" + ",xy" * 100_000 + "\n") * 100, "more than 16,384 columns"),
    "long titles": (lambda: ("word " * 190_000 + "\n") * 100, "no column for|empty"),
}


@pytest.mark.parametrize(("make", "cause"), TOO_LARGE.values(), ids=TOO_LARGE)
def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(files, make, cause):
    source = files.save(make())

    def refused():
        with open("/proc/self/statm") as statm:
            limit = int(statm.read().split()[0]) * resource.getpagesize() + 200 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        with pytest.raises(UnreadableInput, match=cause):
            launch("import_payments", manifest_id="M", source=source)

    assert in_a_process(refused) == 0
