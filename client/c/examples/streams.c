// Appends two records, and reads them back.

#include <inttypes.h>

#include "check.h"

int main(void) {
    tailrace_client *client;
    tailrace_stream *orders;
    tailrace_writer *writer;
    check(tailrace_connect(NULL, 0, &client));
    check(tailrace_stream_open(client, "c-orders", TAILRACE_CREATE, &orders));
    check(tailrace_writer_open(client, &writer));

    // This one waits for its position too.
    tailrace_result placed;
    tailrace_draft draft = draft_of(orders, "pizza");
    check(tailrace_append(writer, &draft, 1, &placed));

    tailrace_header trace = {text("trace"), text("4bf9")};
    draft = draft_of(orders, "soup");
    draft.key = text("ann");
    draft.headers = &trace;
    draft.header_count = 1;
    check(tailrace_append(writer, &draft, 1, NULL));
    check(tailrace_writer_close(writer));

    tailrace_reader *reader;
    tailrace_record record;
    check(tailrace_reader_open(client, orders, (int64_t)placed.offset, NULL, 0, &reader));
    while (check(tailrace_receive(reader, -1, &record)) == TAILRACE_OK) {
        printf("%" PRIu64 ": %.*s, with %zu headers\n", record.offset, (int)record.value.size,
               (const char *)record.value.data, record.header_count);
    }

    tailrace_reader_free(reader);
    tailrace_stream_free(orders);
    tailrace_client_free(client);
    return 0;
}
