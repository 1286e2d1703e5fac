"""Works for a group. One job fails twice, and becomes a dead letter."""

import tailrace

with tailrace.connect() as client:
    client.append_many("py-jobs", ["salad", "souffle", "soup"])

    for job in client.consume("py-jobs", group="kitchen", max_attempts=2, backoff=0.01):
        if job.value == b"souffle":
            job.refuse("it fell")
        else:
            print("cooked", job.value)
            job.ack()

    for letter in client.read("py-jobs.kitchen.dead", last=1):
        print("gave up", letter.value, dict(letter.headers)["tailrace-reason"])
