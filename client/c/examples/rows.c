// Writes a row, reads it, and changes it only if nobody else has.

#include "check.h"

int main(void) {
    tailrace_client *client;
    tailrace_table *menu;
    check(tailrace_connect(NULL, 0, &client));
    check(tailrace_table_open(client, "c-menu", "dish", TAILRACE_CREATE, &menu));
    check(tailrace_put(menu, text("soup"), text("{\"dish\":\"soup\",\"price\":4}"), TAILRACE_ANY_VERSION, NULL));

    tailrace_request *get;
    tailrace_result row;
    check(tailrace_get(menu, text("soup"), &get));
    if (check(tailrace_wait(get, -1, &row)) == TAILRACE_OK) {
        printf("%.*s\n", (int)row.value.size, (const char *)row.value.data);
        tailrace_bytes dearer = text("{\"dish\":\"soup\",\"price\":5}");
        check(tailrace_put(menu, text("soup"), dearer, (int64_t)row.version, NULL));
        if (tailrace_delete(menu, text("soup"), (int64_t)row.version, NULL) == TAILRACE_CONDITION_FAILED) {
            printf("not deleted: %s\n", tailrace_error_message());
        }
    }

    tailrace_request_free(get);
    tailrace_table_free(menu);
    tailrace_client_free(client);
    return 0;
}
