"""`language.py` says how a scenario is described, and `transcript.py` how its lines read."""

from tests.spring.scenarios import children, chunks, flows, launches

SCENARIOS = dict(**launches.SCENARIOS, **flows.SCENARIOS, **children.SCENARIOS, **chunks.SCENARIOS)
