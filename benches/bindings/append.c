// append TRANSPORT SECONDS: prints the p50 of an append in microseconds.

#define _POSIX_C_SOURCE 199309L
#include <time.h>

#include "../../client/c/examples/check.h"

enum { SAMPLES_MAX = 1 << 22 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static int compare(const void *one, const void *other) {
    double difference = *(const double *)one - *(const double *)other;
    return (difference > 0) - (difference < 0);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        return 2;
    }
    tailrace_option transport = {"transport", argv[1]};
    tailrace_client *client;
    tailrace_stream *stream;
    tailrace_writer *writer;
    check(tailrace_connect(&transport, 1, &client));
    check(tailrace_stream_open(client, "bench", TAILRACE_CREATE, &stream));
    check(tailrace_writer_open(client, &writer));

    static char value[129];
    static double samples[SAMPLES_MAX];
    tailrace_draft draft = draft_of(stream, memset(value, 'v', 128));
    size_t count = 0;
    for (double end = now() + atof(argv[2]), sent; count < SAMPLES_MAX && ((sent = now()) < end || !count);) {
        check(tailrace_append(writer, &draft, 1, NULL));
        samples[count++] = now() - sent;
    }
    qsort(samples, count, sizeof *samples, compare);
    printf("%f\n", samples[count / 2] * 1e6);
    return check(tailrace_writer_close(writer));
}
