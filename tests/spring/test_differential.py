"""Each scenario has one transcript, which batchadmin and both versions of Spring Batch must all produce."""

import json
import subprocess

import pytest

from tests.spring import peer
from tests.spring.ours import Player
from tests.spring.scenarios import SCENARIOS
from tests.spring.transcript import ROWS_QUERY, transcript


@pytest.fixture(scope="module", params=peer.VERSIONS, ids="spring{}".format)
def played_on_spring(request, database_url, tmp_path_factory):
    """One JVM plays them all."""
    version, schema = request.param, f"scenarios_{request.param}"
    given, played = (tmp_path_factory.mktemp(schema) / name for name in ("given.json", "played.json"))
    scenarios = {name: {"job": each.job, "actions": each.actions} for name, each in SCENARIOS.items()}
    given.write_text(json.dumps({"scenarios": scenarios, "rows_query": ROWS_QUERY}))
    peer.create_repository(version, database_url, schema)
    arguments = ["peer.Scenario", peer.jdbc_url(database_url, schema), given, played]
    subprocess.run([*peer.java(version), *arguments], check=True, timeout=600)
    return version, json.loads(played.read_text())


@pytest.mark.django_db
@pytest.mark.parametrize("name", SCENARIOS)
def test_on_spring_batch(name, played_on_spring):
    version, events = played_on_spring
    assert transcript(events[name]) == SCENARIOS[name].expected(version)


@pytest.mark.django_db(transaction=True)
@pytest.mark.usefixtures("database_url")
@pytest.mark.parametrize("name", SCENARIOS)
def test_on_batchadmin(name):
    assert transcript(Player(name).play(SCENARIOS[name])) == SCENARIOS[name].expected("ours")
