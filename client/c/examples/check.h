// What the examples share.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tailrace.h>

// Ends the program if a call has failed.
static inline tailrace_status check(tailrace_status status) {
    if (status < 0) {
        fprintf(stderr, "error: %s\n", tailrace_error_message());
        exit(1);
    }
    return status;
}

static inline tailrace_bytes text(const char *string) {
    tailrace_bytes bytes = {string, strlen(string)};
    return bytes;
}

static inline tailrace_draft draft_of(const tailrace_stream *stream, const char *value) {
    tailrace_draft draft;
    memset(&draft, 0, sizeof draft);
    draft.stream = stream;
    draft.value = text(value);
    return draft;
}
