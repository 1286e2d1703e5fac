// Tailrace's C library. docs/c.md is its manual. cbindgen writes this file from client/c/src.
//
// A call that fails returns a negative status, leaves its outputs alone, and sets tailrace_error_message().
// A null pointer gets TAILRACE_INVALID, unless the call says that it may be null. Each _free takes null.
// Text ends with a zero byte, and is UTF-8. The library copies whatever it keeps.
// A timeout is in milliseconds: 0 never blocks, and a negative one has no limit.
// Threads may share a client, a stream, a table and a consumer. Any other handle is for one thread at a time.
// Handles may be freed in any order. A child of fork() must leave its parent's handles alone.

#ifndef TAILRACE_H
#define TAILRACE_H

#include <stddef.h>
#include <stdint.h>

// Waits at the tail for more.
#define TAILRACE_FOLLOW 1

// Makes the stream or the table if there is none.
#define TAILRACE_CREATE 2

// The append completes once it has its position.
#define TAILRACE_EAGER 4

// A group gives out one record of a key at a time.
#define TAILRACE_ORDERED_BY_KEY 8

// In place of an offset: where the cursor or the group is, or else the first record that is left.
#define TAILRACE_FIRST -1

// In place of an offset: the next record that is appended.
#define TAILRACE_TAIL -2

// In place of a version: a write has no condition.
#define TAILRACE_ANY_VERSION -1

// How a call has ended. The negative ones are the kinds of docs/errors.md, and later releases may add more.
typedef enum tailrace_status {
  TAILRACE_OK = 0,
  // The timeout has passed, or there is no room. Nothing is lost: call again.
  TAILRACE_AGAIN = 1,
  // A read or a consumer has nothing more to give.
  TAILRACE_END = 2,
  // The table has no such row.
  TAILRACE_NO_ROW = 3,
  TAILRACE_OTHER = -1,
  TAILRACE_INVALID = -2,
  TAILRACE_LIMIT = -3,
  TAILRACE_UNREACHABLE = -4,
  TAILRACE_NO_RDMA = -5,
  TAILRACE_FORBIDDEN = -6,
  TAILRACE_TIMED_OUT = -7,
  TAILRACE_NO_SUCH_STREAM = -8,
  TAILRACE_NO_SUCH_TABLE = -9,
  TAILRACE_NO_SUCH_INDEX = -10,
  TAILRACE_CONDITION_FAILED = -11,
  TAILRACE_IN_USE = -12,
  TAILRACE_WRITER_CLOSED = -13,
  TAILRACE_FENCED = -14,
  TAILRACE_DISK_FULL = -15,
  TAILRACE_TRIMMED = -16,
  TAILRACE_LOST = -17,
  TAILRACE_DAMAGED = -18,
  TAILRACE_TOO_LATE = -19,
  TAILRACE_CONFLICT = -20,
  TAILRACE_DUPLICATE = -21,
} tailrace_status;

// What is known of an append, a write or a verdict that has failed.
typedef enum tailrace_fate {
  // The call had nothing to write.
  TAILRACE_FATE_NONE = 0,
  TAILRACE_FATE_NOT_WRITTEN = 1,
  TAILRACE_FATE_UNKNOWN = 2,
} tailrace_fate;

// A connection to a cluster.
typedef struct tailrace_client tailrace_client;

// One worker of a group.
typedef struct tailrace_consumer tailrace_consumer;

// One attempt at a record.
typedef struct tailrace_job tailrace_job;

// Gives records in order.
typedef struct tailrace_reader tailrace_reader;

// Something that is in flight.
typedef struct tailrace_request tailrace_request;

// A stream, for any client of the same cluster.
typedef struct tailrace_stream tailrace_stream;

// A table.
typedef struct tailrace_table tailrace_table;

// One attempt at a transaction. It is good only within the function that is given it.
typedef struct tailrace_transaction tailrace_transaction;

// Its appends keep their order. Once one has failed for any reason but its arguments, all later ones do: open another.
typedef struct tailrace_writer tailrace_writer;

// With null `data` and a `size` of 0 it is absent: no key, or a null value. That differs from empty.
typedef struct tailrace_bytes {
  const void *data;
  size_t size;
} tailrace_bytes;

// The name is UTF-8, and needs no zero byte at its end.
typedef struct tailrace_header {
  struct tailrace_bytes name;
  struct tailrace_bytes value;
} tailrace_header;

// A record that is about to be appended. Set all of it to zero first.
typedef struct tailrace_draft {
  const struct tailrace_stream *stream;
  // 1 KiB at most.
  struct tailrace_bytes key;
  // 1 MiB at most, with the headers.
  struct tailrace_bytes value;
  const struct tailrace_header *headers;
  size_t header_count;
} tailrace_draft;

// What a request has come to. The fields that it has no use for are zero.
typedef struct tailrace_result {
  // Of an eager append's first record.
  uint64_t position;
  uint64_t offset;
  // Of the row that was read or written.
  uint64_t version;
  // Of the row that was read. It is good until the request is freed.
  struct tailrace_bytes value;
} tailrace_result;

// A setting: cluster, transport, timeout_ms, ca, token, token_file, or one of RDMA's.
typedef struct tailrace_option {
  const char *name;
  const char *value;
} tailrace_option;

// A group's settings. One that is zero or null stays as the group has it.
typedef struct tailrace_group_settings {
  uint64_t ack_wait_ms;
  uint64_t backoff_ms;
  uint32_t max_attempts;
  // The name of a stream.
  const char *dead_letter;
} tailrace_group_settings;

// Its bytes belong to the reader or the job that it came from.
typedef struct tailrace_record {
  uint64_t position;
  uint64_t offset;
  // When it was ordered, since 1970.
  uint64_t timestamp_ns;
  // The name of its stream.
  struct tailrace_bytes stream;
  struct tailrace_bytes key;
  struct tailrace_bytes value;
  const struct tailrace_header *headers;
  size_t header_count;
} tailrace_record;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Opens a writer, which may append to any stream. That takes a round trip, so keep it.
enum tailrace_status tailrace_writer_open(const struct tailrace_client *client,
                                          struct tailrace_writer **writer);

// Appends the drafts as one atomic entry, and waits for the acknowledgement.
// `placed` may be null. If it is not, the call also waits for the position.
enum tailrace_status tailrace_append(struct tailrace_writer *writer,
                                     const struct tailrace_draft *drafts,
                                     size_t count,
                                     struct tailrace_result *placed);

// Starts the same, and never blocks. It takes the flag TAILRACE_EAGER.
// While 4 MiB or 16,384 entries are in flight it does nothing, and returns TAILRACE_AGAIN.
// `request` may be null: a writer's appends end in order, so a later one speaks for this too.
enum tailrace_status tailrace_submit(struct tailrace_writer *writer,
                                     const struct tailrace_draft *drafts,
                                     size_t count,
                                     uint32_t flags,
                                     struct tailrace_request **request);

// Waits for the appends in flight, and fails if one of them has. It frees the writer in any case, and takes null.
enum tailrace_status tailrace_writer_close(struct tailrace_writer *writer);

// Connects. What the options leave open comes from TAILRACE_CLUSTER, TAILRACE_CA and TAILRACE_TOKEN, as for the command.
// With a `count` of 0, `options` may be null.
enum tailrace_status tailrace_connect(const struct tailrace_option *options,
                                      size_t count,
                                      struct tailrace_client **client);

// The connection ends once the handles that were made with it have been freed too.
void tailrace_client_free(struct tailrace_client *client);

// "ring", "rdma" or "tcp": the transport in use now. For a null client it is "".
const char *tailrace_transport(const struct tailrace_client *client);

// The descriptor to poll for reading, after tailrace_arm(). Do not read or close it. For a null client it is -1.
int tailrace_descriptor(const struct tailrace_client *client);

// Call it before sleeping, once each call that you wait for has returned TAILRACE_AGAIN. It never blocks.
// Only one thread may arm a client, and poll its descriptor.
//
// After TAILRACE_OK the descriptor becomes readable when one of those calls may be able to go on.
// TAILRACE_AGAIN says that this is so already: make them again instead of sleeping.
enum tailrace_status tailrace_arm(const struct tailrace_client *client);

// Finds a stream. It takes the flag TAILRACE_CREATE.
enum tailrace_status tailrace_stream_open(const struct tailrace_client *client,
                                          const char *name,
                                          uint32_t flags,
                                          struct tailrace_stream **stream);

void tailrace_stream_free(struct tailrace_stream *stream);

// Becomes a worker of a group, which is made if there is none, and then starts at `from`.
// It takes the flags TAILRACE_FOLLOW and TAILRACE_ORDERED_BY_KEY. `settings` may be null.
enum tailrace_status tailrace_consumer_open(const struct tailrace_client *client,
                                            const struct tailrace_stream *stream,
                                            const char *group,
                                            int64_t from,
                                            const struct tailrace_group_settings *settings,
                                            uint32_t flags,
                                            struct tailrace_consumer **consumer);

// Gives the next job, or returns TAILRACE_AGAIN or TAILRACE_END. After a failure it can go on.
// A job that it was in the middle of taking waits for the next call, for a second at most.
enum tailrace_status tailrace_next_job(const struct tailrace_consumer *consumer,
                                       int timeout_ms,
                                       struct tailrace_job **job);

// Leaves the group, so that the jobs which it still has go to other workers. It frees the consumer in any case, and takes null.
enum tailrace_status tailrace_consumer_close(struct tailrace_consumer *consumer);

// It is good until the job is freed. For a null job it is null.
const struct tailrace_record *tailrace_job_record(const struct tailrace_job *job);

// From 1. For a null job it is 0.
uint32_t tailrace_job_attempt(const struct tailrace_job *job);

// Says that the job is done. With a null `request` it waits for the confirmation, and otherwise it never blocks.
enum tailrace_status tailrace_ack(const struct tailrace_job *job,
                                  struct tailrace_request **request);

// Says in the same way that it has failed. A negative delay stands for the group's backoff. `reason` may be null.
enum tailrace_status tailrace_refuse(const struct tailrace_job *job,
                                     int64_t delay_ms,
                                     const char *reason,
                                     struct tailrace_request **request);

// Keeps the job in the same way for so long from now, or with 0 for the group's ack_wait.
enum tailrace_status tailrace_extend(const struct tailrace_job *job,
                                     uint64_t span_ms,
                                     struct tailrace_request **request);

// A job without a verdict goes to another worker once its time is up.
void tailrace_job_free(struct tailrace_job *job);

// Starts a read of a stream, or with a null `stream` of the whole log. It takes the flag TAILRACE_FOLLOW.
// `from` is an offset, TAILRACE_FIRST or TAILRACE_TAIL.
// `cursor` may be null. If it is not, the reader moves that cursor past each record when it is asked for the next.
enum tailrace_status tailrace_reader_open(const struct tailrace_client *client,
                                          const struct tailrace_stream *stream,
                                          int64_t from,
                                          const char *cursor,
                                          uint32_t flags,
                                          struct tailrace_reader **reader);

// Gives the next record, which is good until the reader's next call. Or it returns TAILRACE_AGAIN or TAILRACE_END.
// After TAILRACE_TRIMMED or TAILRACE_LOST it goes on behind those records.
enum tailrace_status tailrace_receive(struct tailrace_reader *reader,
                                      int timeout_ms,
                                      struct tailrace_record *record);

// Saves the reader's cursor behind the last record that it has given, and waits for that.
enum tailrace_status tailrace_commit(struct tailrace_reader *reader);

// With a cursor, it waits up to a second for that to be saved.
void tailrace_reader_free(struct tailrace_reader *reader);

// Does the client's I/O until the request has ended, or returns TAILRACE_AGAIN. `result` may be null.
// Once it has ended, each call gives the same.
enum tailrace_status tailrace_wait(struct tailrace_request *request,
                                   int timeout_ms,
                                   struct tailrace_result *result);

// A request that has not ended may still take effect.
void tailrace_request_free(struct tailrace_request *request);

// Finds a table. With the flag TAILRACE_CREATE it makes one if there is none.
// `key_field` then names the field of a JSON row that has its key, for the command and for flows. It may be null.
enum tailrace_status tailrace_table_open(const struct tailrace_client *client,
                                         const char *name,
                                         const char *key_field,
                                         uint32_t flags,
                                         struct tailrace_table **table);

// Asks for a row, and never blocks. tailrace_wait() gives its value and version, or TAILRACE_NO_ROW.
enum tailrace_status tailrace_get(const struct tailrace_table *table,
                                  struct tailrace_bytes key,
                                  struct tailrace_request **request);

// Makes or replaces a row, if it has `if_version`. 0 is no row, and TAILRACE_ANY_VERSION no condition.
// With a null `request` it waits. Otherwise it never blocks, and tailrace_wait() gives the new version.
// While 4 MiB or 4,096 requests are in flight it then does nothing, and returns TAILRACE_AGAIN.
enum tailrace_status tailrace_put(const struct tailrace_table *table,
                                  struct tailrace_bytes key,
                                  struct tailrace_bytes value,
                                  int64_t if_version,
                                  struct tailrace_request **request);

// Deletes a row in the same way. Without a condition it ends with TAILRACE_NO_ROW if there was none.
enum tailrace_status tailrace_delete(const struct tailrace_table *table,
                                     struct tailrace_bytes key,
                                     int64_t if_version,
                                     struct tailrace_request **request);

void tailrace_table_free(struct tailrace_table *table);

// The cause of this thread's last failure. It is never null, and is good until the next failure.
const char *tailrace_error_message(void);

// What became of the write that was this thread's last failure.
enum tailrace_fate tailrace_error_fate(void);

// Calls `body` with `context`, and commits all that it has done or nothing. It blocks.
// After a conflict it calls it again, until the client's timeout has passed, and then fails with TAILRACE_CONFLICT.
// If `body` returns anything but TAILRACE_OK, nothing is written and that is returned. No exception or longjmp may leave it.
int tailrace_transact(const struct tailrace_client *client,
                      int (*body)(struct tailrace_transaction *transaction, void *context),
                      void *context);

// Reads a row, with the transaction's own writes, or returns TAILRACE_NO_ROW. It blocks. `value` is good until `body` returns.
enum tailrace_status tailrace_transaction_get(struct tailrace_transaction *transaction,
                                              const struct tailrace_table *table,
                                              struct tailrace_bytes key,
                                              struct tailrace_bytes *value);

// Makes or replaces a row, with the commit.
enum tailrace_status tailrace_transaction_put(struct tailrace_transaction *transaction,
                                              const struct tailrace_table *table,
                                              struct tailrace_bytes key,
                                              struct tailrace_bytes value);

// Deletes a row with the commit, if there is one.
enum tailrace_status tailrace_transaction_delete(struct tailrace_transaction *transaction,
                                                 const struct tailrace_table *table,
                                                 struct tailrace_bytes key);

// Has the commit fail with TAILRACE_CONDITION_FAILED unless the row has this version, or with 0 unless there is no row.
enum tailrace_status tailrace_transaction_check(struct tailrace_transaction *transaction,
                                                const struct tailrace_table *table,
                                                struct tailrace_bytes key,
                                                uint64_t version);

// Appends records with the commit.
enum tailrace_status tailrace_transaction_append(struct tailrace_transaction *transaction,
                                                 const struct tailrace_draft *drafts,
                                                 size_t count);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TAILRACE_H */
