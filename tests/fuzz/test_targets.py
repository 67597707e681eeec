"""CI does not fuzz. These run each target on its seeds, so that it still fits the product when someone does."""

import pytest

from tests.fuzz import contexts, files, values


@pytest.mark.parametrize("target", [contexts, files])
def test_every_seed_is_read(target):
    assert [seed for seed in target.seeds() if target.check(seed) != "read"] == []


def test_a_seed_is_read_for_every_field():
    seeds = list(values.seeds())
    assert {seed[0] for seed in seeds if values.check(seed) == "read"} == {seed[0] for seed in seeds}
