// Works for a group. One job fails at its first attempt, and comes again.

#include "check.h"

int main(void) {
    tailrace_client *client;
    tailrace_stream *jobs;
    tailrace_writer *writer;
    check(tailrace_connect(NULL, 0, &client));
    check(tailrace_stream_open(client, "c-jobs", TAILRACE_CREATE, &jobs));
    check(tailrace_writer_open(client, &writer));
    tailrace_draft drafts[] = {draft_of(jobs, "souffle"), draft_of(jobs, "salad")};
    check(tailrace_append(writer, drafts, 2, NULL));
    check(tailrace_writer_close(writer));

    tailrace_group_settings settings = {0, 10, 3, NULL}; // a backoff of 10 ms, and three attempts
    tailrace_consumer *consumer;
    tailrace_job *job;
    check(tailrace_consumer_open(client, jobs, "kitchen", TAILRACE_FIRST, &settings, 0, &consumer));
    while (check(tailrace_next_job(consumer, -1, &job)) == TAILRACE_OK) {
        tailrace_bytes dish = tailrace_job_record(job)->value;
        if (dish.size == 7 && memcmp(dish.data, "souffle", 7) == 0 && tailrace_job_attempt(job) == 1) {
            check(tailrace_refuse(job, -1, "it fell", NULL));
        } else {
            printf("%.*s, at attempt %u\n", (int)dish.size, (const char *)dish.data, tailrace_job_attempt(job));
            check(tailrace_ack(job, NULL));
        }
        tailrace_job_free(job);
    }

    check(tailrace_consumer_close(consumer));
    tailrace_stream_free(jobs);
    tailrace_client_free(client);
    return 0;
}
