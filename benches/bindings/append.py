"""append.py latency|rate TRANSPORT SECONDS: prints the p50 of an append in microseconds, or the appends a second."""

import statistics
import sys
from time import perf_counter

import tailrace

VALUE = b"v" * 128
BATCH_RECORDS = 20_000


def latency(client: tailrace.Client, seconds: float) -> float:
    samples: list[float] = []
    end = perf_counter() + seconds
    while (sent := perf_counter()) < end or not samples:
        client.append("bench", VALUE)
        samples.append(perf_counter() - sent)
    return statistics.median(samples) * 1e6


def rate(client: tailrace.Client, seconds: float) -> float:
    batch = [b"%0128d" % number for number in range(BATCH_RECORDS)]
    began, count = perf_counter(), 0
    while perf_counter() - began < seconds or not count:
        count += client.append_many("bench", batch)
    return count / (perf_counter() - began)


with tailrace.connect(transport="ring" if sys.argv[2] == "ring" else "tcp") as connected:
    print({"latency": latency, "rate": rate}[sys.argv[1]](connected, float(sys.argv[3])))
