"""word_count.py BOOTSTRAP STATE COUNT: a stateful Quix Streams application, which stops after so many words."""

import sys

from quixstreams import Application

bootstrap, state_dir, count = sys.argv[1:]
app = Application(bootstrap, consumer_group="counter", auto_offset_reset="earliest", state_dir=state_dir)


def add_one(word, state):
    state.set("count", total := state.get("count", 0) + 1)
    return {"word": word, "count": total}


words = app.dataframe(app.topic("words", key_deserializer="str", value_deserializer="str"))
words.apply(add_one, stateful=True).to_topic(app.topic("counts", key_serializer="str"))
app.run(count=int(count))
