import json
import re
import shlex
import sys
from datetime import date
from decimal import Decimal

import pytest
from django.utils.text import slugify

from batchadmin import ChunkStep, TaskStep, launch
from batchadmin.models import StepExecution
from batchadmin.testing import run_job
from jobs.models import Receipt
from tests import shop
from tests.conftest import ROOT
from tests.mending import Spreadsheet
from tests.shop.models import Book, OrderLine, Tag
from tests.support import Faulty, deployed, file_job, make_job, reader_of, receipt, status, task

pytestmark = pytest.mark.django_db(transaction=True)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_examples(page):
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    return names


def test_the_readmes_job_runs_by_the_readmes_command(manage, csv_file, monkeypatch):
    run_examples("README.md")
    monkeypatch.chdir(csv_file(receipt(1), receipt(2), name="receipts.csv").parent)
    assert manage(*blocks("README.md", "console")[1].split()[2:])[0] == 0
    assert Receipt.objects.filter(manifest_id="MANIFEST-47").count() == 2


def test_the_jobs_page():
    run_examples("docs/jobs.md")
    assert list(Receipt.objects.values_list("amount", flat=True)) == [Decimal("9.99")] * 3


def test_the_flows_page():
    run_examples("docs/flows.md")
    completed = StepExecution.objects.filter(status="COMPLETED").values_list("step_name", flat=True)
    assert sorted(completed) == ["book", "mail", "post", "publish", "report", "size", "statement", "use_yesterdays"]


def test_the_manifests_page(csv_file, tmp_path):
    launch("import_receipts", manifest_id="M", source=csv_file(receipt(1)))
    launch(run_examples("docs/manifests.md")["statement"], statement_id="S", store="Leeds", target=tmp_path / "out")
    assert (tmp_path / "out").read_text() == '{"receipt_id":"R1","amount":"1.50"}\n'


def test_the_corrections_page(manage, csv_file, monkeypatch):
    launch("import_receipts", manifest_id="M-47", source=csv_file(receipt(1)))
    monkeypatch.chdir(csv_file(receipt(1, "9.00"), name="resent.csv").parent)
    assert [manage(*line.split()[1:])[0] for line in blocks("docs/corrections.md", "console")[0].splitlines()] == [0, 0]
    assert Receipt.objects.get().amount == 9


def test_the_page_on_mending_rejects(manage, csv_file, monkeypatch, tmp_path):
    first = launch("import_receipts", manifest_id="M-47", source=csv_file(receipt(1), receipt(2, "x")), max_rejects=1)
    monkeypatch.chdir(tmp_path)
    download, load = [line.split()[1:] for line in blocks("docs/mending-rejects.md", "console")[0].splitlines()]
    download[2] = first.instance
    assert manage(*download)[0] == 0
    Spreadsheet((tmp_path / "rejects.xlsx").read_bytes()).type(2, {"amount": "9"}).save(tmp_path / "rejects.xlsx")
    assert "File exists" in manage(*download)[1]
    assert "(mended rejects of M-47)" in manage(*load)[1]
    assert Receipt.objects.get(pk="R2").amount == 9


def test_the_page_on_writing_tables(monkeypatch):
    monkeypatch.setitem(sys.modules, "shop", shop)
    monkeypatch.setitem(sys.modules, "shop.models", shop.models)
    names = run_examples("docs/writing-tables.md")
    Tag.objects.bulk_create([Tag(1, "classic"), Tag(2, "novel")])
    steps = [
        ChunkStep(each, reader=reader_of([names[each]]), writer=names[f"{each}_writer"]) for each in ("order", "book")
    ]
    run_job(make_job(*steps))
    assert (OrderLine.objects.get(order=1).price, Book.objects.get().tags.count()) == (Decimal("3.50"), 2)


def test_the_page_on_feeds(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "shop", shop)
    monkeypatch.setitem(sys.modules, "shop.models", shop.models)
    names, items = run_examples("docs/feeds.md"), []
    for name, text in {"bank_statement": "01.02.2026;Müller;S;1.200", "orders": "O,1,3\nL,MUG,1,3"}.items():
        (tmp_path / name).write_text(text, encoding="cp1252")
        step = ChunkStep("load", reader=names[name], writer=lambda chunk, run: items.extend(chunk))
        launch(file_job(step), source=tmp_path / name)
    assert items == [
        {"paid_on": date(2026, 2, 1), "supplier": "Müller", "amount": -1200},
        {"number": 1, "total": 3, "lines": [{"sku": "MUG", "quantity": 1, "price": 3}]},
    ]


def test_the_undo_page(manage, csv_file):
    instance = launch("import_receipts", manifest_id="M", source=csv_file(receipt(1))).instance
    lines = blocks("docs/undo.md", "console")[0].replace(" 1 ", f" {instance} ").splitlines()
    assert [manage(*shlex.split(line)[1:])[0] for line in lines] == [0, 0]
    assert not Receipt.objects.exists()


def test_the_page_on_changing_a_job(manage):
    job = make_job(task("load"), TaskStep("fail", Faulty()))
    instance = launch(job).instance
    deployed(job, steps=[task("check"), *job.steps])
    lines = blocks("docs/changing-a-job.md", "console")[0].replace(" 1 ", f" {instance} ").splitlines()
    assert [manage(*line.split()[1:])[0] for line in lines] == [0, 0]
    assert status(instance) == "COMPLETED"


def test_the_faults_page():
    assert run_examples("docs/faults.md")["result"].status == "COMPLETED"


def test_the_testing_page(tmp_path):
    run_examples("docs/testing.md")["test_import"](None, tmp_path)
    assert Receipt.objects.count() == 10


def test_every_link_between_the_pages_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            if name.startswith(("http://", "https://")):
                continue
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
            assert not anchor or anchor in map(slugify, headings), (page, anchor)


def test_the_json_example_has_the_real_fields(manage, bad_third):
    def shape(result):
        return [set(part) for part in (result, result["error"], result["manifest"], result["steps"][0])]

    real = manage("runjob", "import_receipts", "manifest_id=M", f"source={bad_third}", "--json")[1]
    assert shape(json.loads(blocks("docs/commands.md", "json")[0])) == shape(real)


def test_the_partitions_page(csv_file):
    launch("import_receipts", manifest_id="M", source=csv_file(receipt(1), receipt(2).replace("GBP", "EUR")))
    result = run_job(run_examples("docs/partitions.md")["annotate"], note="Seen")
    assert ([each.written for each in result.steps[0].partitions], Receipt.objects.filter(note="Seen").count()) == (
        [1, 1, 0],
        2,
    )


def test_the_recipes_are_commands_that_work(manage):
    lines = [
        *blocks("docs/deploying.md", "crontab")[0].splitlines(),
        *blocks("docs/runbook.md", "console")[0].splitlines(),
    ]
    commands = [shlex.split(found[1]) for line in lines if (found := re.search(r"(?:MANAGE|\.py) (batch [^>]*)", line))]
    assert [manage(*each)[0] for each in commands] == [0] * 4
    beat = run_examples("docs/deploying.md")
    assert [beat["manage"](*each["args"]) for each in beat["beat_schedule"].values()] == [0, 2]  # there is no such job


def test_the_example_of_attaching_is_a_valid_setting(settings, manage):
    settings.BATCHADMIN_SPRING = json.loads(blocks("docs/attaching-spring-batch.md", "json")[0])
    assert 'ON "batch"."batch_step_execution"' in manage("batch", "indexes", "billing")[1]


def test_every_setting_is_listed():
    read_by_conf = re.findall(r'_setting\("(\w+)"', (ROOT / "batchadmin/conf.py").read_text())
    site = (ROOT / "batchadmin/site/settings.py").read_text()
    read_by_site = re.findall(r'"BATCHADMIN_(?:EMAIL)?(\w+)"', site)
    assert "LEASE_SECONDS" in read_by_conf and "_PORT" in read_by_site
    page = (ROOT / "docs/settings.md").read_text()
    names = {*read_by_conf, *read_by_site} - {"SITE"}  # manage.py sets that one
    assert [name for name in names if f"{name}`" not in page] == []


def test_the_architecture_page_names_files_that_exist():
    text = (ROOT / "docs/architecture.md").read_text() + (ROOT / "docs/checks.md").read_text()
    paths = re.findall(r"`(\w+/[\w/]+\.py)`", text)
    folders = [ROOT, ROOT / "batchadmin"]
    assert len(paths) > 20
    assert [path for path in paths if not any((folder / path).exists() for folder in folders)] == []


def test_no_example_imports_a_module_that_a_new_site_lacks():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for block in blocks(page, "python"):
            assert set(re.findall(r"(?:from|import) jobs\.(\w+)", block)) <= {"models", "batch"}, page
