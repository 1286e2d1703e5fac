// Appends and reads from the program's own loop, with calls that never block.
// It sleeps in poll() when there is nothing to do. With the argument "spin" it never does.

#include <poll.h>

#include "check.h"

enum { COUNT = 200 };

int main(int argc, char **argv) {
    int spins = argc > 1 && strcmp(argv[1], "spin") == 0;
    tailrace_client *client;
    tailrace_stream *ticks;
    tailrace_writer *writer;
    tailrace_reader *reader;
    check(tailrace_connect(NULL, 0, &client));
    check(tailrace_stream_open(client, "c-ticks", TAILRACE_CREATE, &ticks));
    check(tailrace_writer_open(client, &writer));
    check(tailrace_reader_open(client, ticks, TAILRACE_TAIL, NULL, TAILRACE_FOLLOW, &reader));

    tailrace_draft draft = draft_of(ticks, "tick");
    tailrace_request *append = NULL;
    int acknowledged = 0, received = 0;
    while (acknowledged < COUNT || received < COUNT) {
        int has_worked = 0;
        if (!append && acknowledged < COUNT) {
            check(tailrace_submit(writer, &draft, 1, 0, &append));
        }
        if (append && check(tailrace_wait(append, 0, NULL)) == TAILRACE_OK) {
            tailrace_request_free(append);
            append = NULL;
            acknowledged++;
            has_worked = 1;
        }
        tailrace_record record;
        if (check(tailrace_receive(reader, 0, &record)) == TAILRACE_OK) {
            received++;
            has_worked = 1;
        }
        if (!has_worked && !spins && check(tailrace_arm(client)) == TAILRACE_OK) {
            struct pollfd descriptor = {tailrace_descriptor(client), POLLIN, 0};
            poll(&descriptor, 1, -1);
        }
    }
    printf("%d acknowledged and %d received, by %s\n", acknowledged, received, tailrace_transport(client));

    tailrace_reader_free(reader);
    check(tailrace_writer_close(writer));
    tailrace_stream_free(ticks);
    tailrace_client_free(client);
    return 0;
}
