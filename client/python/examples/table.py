"""A table with an index, and a change that is made only if nobody else has made one."""

import tailrace

with tailrace.connect() as client:
    menu = client.create_table("py-menu", key="dish")
    by_price = menu.create_index("by-price", field="price", type="float")
    menu.put_many([{"dish": "soup", "price": 4.5}, {"dish": "steak", "price": 21}])

    while soup := menu.get("soup"):
        soup.value["price"] += 1
        try:
            menu.put(soup.value, if_version=soup.version)
            break
        except tailrace.ConditionFailed:
            continue

    for row in by_price.lookup(to=10):
        print(row.value)
