"""produce.py BOOTSTRAP SECONDS: prints the median time of one acknowledged produce, in microseconds."""

import statistics
import sys
import time

from confluent_kafka import Producer  # type: ignore[import-untyped]

WARM_UP = 200


def main(bootstrap: str, seconds: str) -> None:
    settings: dict[str, str | int | bool] = {"acks": "all", "linger.ms": 0, "socket.nagle.disable": True}
    producer, value = Producer({"bootstrap.servers": bootstrap, **settings}), b"v" * 128
    errors: list[object] = []

    def produce_us() -> float:
        began = time.perf_counter()
        producer.produce("latency", value, on_delivery=lambda error, _: errors.append(error))
        # `flush` would wait in steps of 10 ms.
        while not errors:
            producer.poll(1)
        if error := errors.pop():
            sys.exit(str(error))
        return (time.perf_counter() - began) * 1e6

    for _ in range(WARM_UP):
        produce_us()
    end, samples = time.monotonic() + float(seconds), [produce_us()]
    while time.monotonic() < end:
        samples.append(produce_us())
    print(statistics.median(samples))


main(*sys.argv[1:])
