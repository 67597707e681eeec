"""Times requests for pages, and judges them by the limit that every console page must keep."""

import random
import statistics
import sys
import time
from collections.abc import Iterator, Mapping, Sequence

from django.test import Client

LIMIT_MS = 100
ROUNDS = 40

_chance = random.Random(0)


def time_each(client: Client, addresses: Mapping[str, str]) -> Iterator[tuple[str, float]]:
    """Each page with its milliseconds. The order is random, so that no page owns the garbage collector's pauses."""
    for page, address in _chance.sample(list(addresses.items()), len(addresses)):
        began = time.perf_counter()
        response = client.get(address)
        response.getvalue()  # a download is made only as it is read
        if response.status_code != 200:
            sys.exit(f"{address} answered {response.status_code}.")
        yield page, 1000 * (time.perf_counter() - began)


def percentile_95(times: Sequence[float]) -> float:
    return statistics.quantiles(times, n=20, method="inclusive")[-1]


def report_limit(times: Mapping[str, Sequence[float]]) -> bool:
    """Prints whether every page kept it, and returns that."""
    slow = [page for page, each in times.items() if percentile_95(each) >= LIMIT_MS]
    verdict = f"MISSED by {'; '.join(slow)}" if slow else "met"
    print(f"Target of a 95th percentile under {LIMIT_MS} ms on every page: {verdict}")
    return not slow
