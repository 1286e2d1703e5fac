// Every call, with null and oversized arguments. None may read past what it was given.

#undef NDEBUG
#include <assert.h>

#include "../examples/check.h"

#define INVALID(call) assert((call) == TAILRACE_INVALID && *tailrace_error_message())
#define LIMIT(call) assert((call) == TAILRACE_LIMIT && tailrace_error_fate() != TAILRACE_FATE_UNKNOWN)

static const tailrace_bytes NONE = {NULL, 0};

static tailrace_bytes sized(const void *data, size_t size) {
    tailrace_bytes bytes = {data, size};
    return bytes;
}

static void connecting(void) {
    tailrace_client *client = NULL;
    tailrace_option option = {"transport", NULL};
    INVALID(tailrace_connect(NULL, 0, NULL));
    INVALID(tailrace_connect(NULL, 1, &client));
    INVALID(tailrace_connect(&option, 1, &client));
    LIMIT(tailrace_connect(&option, SIZE_MAX, &client));
    option.value = "pigeon";
    INVALID(tailrace_connect(&option, 1, &client));
    option.name = "colour";
    INVALID(tailrace_connect(&option, 1, &client));
    INVALID(tailrace_arm(NULL));
    assert(!client && tailrace_descriptor(NULL) == -1 && !*tailrace_transport(NULL));
}

static void appending(tailrace_client *client, tailrace_stream *stream) {
    tailrace_writer *writer;
    INVALID(tailrace_writer_open(NULL, &writer));
    INVALID(tailrace_writer_open(client, NULL));
    check(tailrace_writer_open(client, &writer));
    const tailrace_draft good = draft_of(stream, "good");
    tailrace_draft draft = draft_of(NULL, "no stream");
    INVALID(tailrace_append(NULL, &good, 1, NULL));
    INVALID(tailrace_append(writer, NULL, 1, NULL));
    INVALID(tailrace_append(writer, &good, 0, NULL));
    INVALID(tailrace_append(writer, &draft, 1, NULL));
    assert(tailrace_error_fate() == TAILRACE_FATE_NOT_WRITTEN);
    INVALID(tailrace_submit(NULL, &good, 1, 0, NULL));
    INVALID(tailrace_submit(writer, &good, 1, 1 << 20, NULL));
    LIMIT(tailrace_submit(writer, &good, 65537, 0, NULL));

    size_t sizes[] = {(1 << 20) + 1, SIZE_MAX / 2 + 1, SIZE_MAX};
    for (int at = 0; at < 3; at++) {
        tailrace_header header = {text("name"), sized("x", sizes[at])};
        LIMIT(tailrace_append(writer, &good, sizes[at], NULL));
        draft = good, draft.value.size = sizes[at];
        LIMIT(tailrace_append(writer, &draft, 1, NULL));
        draft = good, draft.key = sized("x", sizes[at]);
        LIMIT(tailrace_append(writer, &draft, 1, NULL));
        draft = good, draft.headers = &header, draft.header_count = 1;
        LIMIT(tailrace_append(writer, &draft, 1, NULL));
        draft.header_count = sizes[at];
        LIMIT(tailrace_append(writer, &draft, 1, NULL));
    }
    draft = good, draft.value = sized(NULL, 3);
    INVALID(tailrace_append(writer, &draft, 1, NULL));
    draft = good, draft.header_count = 1;
    INVALID(tailrace_append(writer, &draft, 1, NULL));

    // The writer goes on. A null value and an empty one differ.
    tailrace_header header = {text("name"), NONE};
    tailrace_draft two[] = {good, draft_of(stream, "")};
    two[0].value = NONE, two[0].headers = &header, two[0].header_count = 1;
    tailrace_request *request;
    tailrace_result placed;
    check(tailrace_submit(writer, two, 2, TAILRACE_EAGER, &request));
    check(tailrace_writer_close(writer));
    assert(tailrace_wait(request, -1, &placed) == TAILRACE_OK && placed.offset == 0);
    assert(tailrace_wait(request, 0, NULL) == TAILRACE_OK);
    INVALID(tailrace_wait(NULL, 0, &placed));
    tailrace_request_free(request);
}

static void reading(tailrace_client *client, tailrace_stream *stream) {
    tailrace_reader *reader, *second;
    tailrace_record record;
    INVALID(tailrace_reader_open(NULL, stream, 0, NULL, 0, &reader));
    INVALID(tailrace_reader_open(client, stream, 0, NULL, 0, NULL));
    INVALID(tailrace_reader_open(client, stream, INT64_MIN, NULL, 0, &reader));
    INVALID(tailrace_reader_open(client, stream, 0, "", 0, &reader));
    check(tailrace_reader_open(client, stream, INT64_MAX, NULL, 0, &reader));
    assert(tailrace_receive(reader, -1, &record) == TAILRACE_END);
    INVALID(tailrace_commit(reader));
    tailrace_reader_free(reader);

    check(tailrace_reader_open(client, stream, TAILRACE_FIRST, "mine", TAILRACE_FOLLOW, &reader));
    assert(tailrace_reader_open(client, stream, TAILRACE_FIRST, "mine", 0, &second) == TAILRACE_IN_USE);
    INVALID(tailrace_receive(NULL, 0, &record));
    INVALID(tailrace_receive(reader, 0, NULL));
    INVALID(tailrace_commit(NULL));
    assert(tailrace_receive(reader, INT32_MAX, &record) == TAILRACE_OK && !record.value.data && !record.key.data);
    assert(record.header_count == 1 && record.headers[0].name.size == 4 && !record.headers[0].value.data);
    assert(tailrace_receive(reader, INT32_MIN, &record) == TAILRACE_OK && record.value.data && !record.value.size);
    assert(tailrace_receive(reader, 5, &record) == TAILRACE_AGAIN && tailrace_commit(reader) == TAILRACE_OK);
    tailrace_reader_free(reader);
}

static void working(tailrace_client *client, tailrace_stream *stream, const char *long_name) {
    tailrace_consumer *consumer;
    tailrace_job *job;
    INVALID(tailrace_consumer_open(NULL, stream, "g", 0, NULL, 0, &consumer));
    INVALID(tailrace_consumer_open(client, NULL, "g", 0, NULL, 0, &consumer));
    INVALID(tailrace_consumer_open(client, stream, NULL, 0, NULL, 0, &consumer));
    INVALID(tailrace_consumer_open(client, stream, long_name, 0, NULL, 0, &consumer));
    INVALID(tailrace_consumer_open(client, stream, "g", INT64_MAX, NULL, 0, &consumer));
    INVALID(tailrace_consumer_open(client, stream, "g", 0, NULL, 0, NULL));
    tailrace_group_settings longest = {UINT64_MAX, UINT64_MAX, UINT32_MAX, NULL};
    check(tailrace_consumer_open(client, stream, "g", 0, &longest, 0, &consumer));
    INVALID(tailrace_next_job(NULL, 0, &job));
    INVALID(tailrace_next_job(consumer, 0, NULL));
    INVALID(tailrace_ack(NULL, NULL));
    INVALID(tailrace_refuse(NULL, 0, NULL, NULL));
    INVALID(tailrace_extend(NULL, 0, NULL));
    assert(!tailrace_job_record(NULL) && !tailrace_job_attempt(NULL));
    assert(tailrace_next_job(consumer, -1, &job) == TAILRACE_OK);
    check(tailrace_extend(job, UINT64_MAX, NULL));
    check(tailrace_refuse(job, INT64_MAX, long_name, NULL));
    assert(tailrace_ack(job, NULL) == TAILRACE_TOO_LATE);
    check(tailrace_consumer_close(consumer));
    assert(tailrace_ack(job, NULL) == TAILRACE_TOO_LATE && tailrace_job_record(job)->headers[0].name.size == 4);
    tailrace_job_free(job);
}

static void with_rows(tailrace_client *client, const char *long_name) {
    tailrace_table *table;
    tailrace_request *request;
    INVALID(tailrace_table_open(NULL, "t", NULL, 0, &table));
    INVALID(tailrace_table_open(client, NULL, NULL, 0, &table));
    INVALID(tailrace_table_open(client, "t", NULL, 0, NULL));
    assert(tailrace_table_open(client, long_name, NULL, TAILRACE_CREATE, &table) < 0);
    assert(tailrace_table_open(client, "absent", NULL, 0, &table) == TAILRACE_NO_SUCH_TABLE);
    check(tailrace_table_open(client, "arguments", NULL, TAILRACE_CREATE, &table));
    INVALID(tailrace_get(NULL, text("k"), &request));
    INVALID(tailrace_get(table, NONE, &request));
    INVALID(tailrace_get(table, text("k"), NULL));
    LIMIT(tailrace_get(table, sized("k", SIZE_MAX), &request));
    INVALID(tailrace_put(NULL, text("k"), text("v"), 0, NULL));
    INVALID(tailrace_put(table, text("k"), NONE, 0, NULL));
    INVALID(tailrace_put(table, text("k"), text("v"), -7, NULL));
    LIMIT(tailrace_put(table, text("k"), sized("v", 1000001), 0, NULL));
    INVALID(tailrace_delete(NULL, text("k"), 0, NULL));
    LIMIT(tailrace_delete(table, sized("k", 1025), 0, NULL));
    assert(tailrace_delete(table, text("k"), TAILRACE_ANY_VERSION, NULL) == TAILRACE_NO_ROW);
    check(tailrace_get(table, text("k"), &request));
    tailrace_table_free(table);
    assert(tailrace_wait(request, -1, NULL) == TAILRACE_NO_ROW);
    tailrace_request_free(request);
}

// The argument is the name of a stream that does not exist yet.
int main(int argc, char **argv) {
    assert(argc == 2 && !*tailrace_error_message());
    static char long_name[1 << 21];
    memset(long_name, 'n', sizeof long_name - 1);
    connecting();

    tailrace_client *client;
    tailrace_stream *stream;
    check(tailrace_connect(NULL, 0, &client));
    INVALID(tailrace_stream_open(NULL, "s", 0, &stream));
    INVALID(tailrace_stream_open(client, NULL, 0, &stream));
    INVALID(tailrace_stream_open(client, "s", 0, NULL));
    INVALID(tailrace_stream_open(client, "\xff", TAILRACE_CREATE, &stream));
    INVALID(tailrace_stream_open(client, long_name, TAILRACE_CREATE, &stream));
    assert(tailrace_stream_open(client, argv[1], 0, &stream) == TAILRACE_NO_SUCH_STREAM);
    check(tailrace_stream_open(client, argv[1], TAILRACE_CREATE, &stream));
    appending(client, stream);
    reading(client, stream);
    working(client, stream, long_name);
    with_rows(client, long_name);
    tailrace_client_free(client);
    tailrace_stream_free(stream);

    tailrace_client_free(NULL), tailrace_stream_free(NULL), tailrace_reader_free(NULL);
    tailrace_request_free(NULL), tailrace_job_free(NULL), tailrace_table_free(NULL);
    assert(tailrace_writer_close(NULL) == TAILRACE_OK && tailrace_consumer_close(NULL) == TAILRACE_OK);
    puts("all refused");
    return 0;
}
