"""Appends records in four ways, and reads them back."""

import tailrace

with tailrace.connect() as client:
    first = client.append("py-orders", b"pizza", eager=True)  # waits for its place too
    client.append("py-orders", "soup", key="ann", headers={"trace": b"4bf9"})
    client.append_many("py-orders", (f"side dish {number}" for number in range(3)))
    client.append_atomic([tailrace.Draft("py-orders", "cake"), tailrace.Draft("py-bills", "4.50")])

    for record in client.read("py-orders", start=first.offset):
        print(record.offset, record.key, record.value, record.headers)
    print("by", client.transport)
