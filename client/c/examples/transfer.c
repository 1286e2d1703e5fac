// Moves a row from one key to another, and tells of that, in one transaction.

#include "check.h"

typedef struct {
    tailrace_table *seats;
    tailrace_stream *moves;
} theatre;

enum { NOBODY = 100 };

static int move(tailrace_transaction *transaction, void *context) {
    theatre *own = (theatre *)context;
    tailrace_bytes guest;
    if (tailrace_transaction_get(transaction, own->seats, text("a1"), &guest) != TAILRACE_OK) {
        return NOBODY;
    }
    // A step that fails has the whole transaction fail.
    tailrace_draft event = draft_of(own->moves, "a1 to b2");
    tailrace_transaction_delete(transaction, own->seats, text("a1"));
    tailrace_transaction_put(transaction, own->seats, text("b2"), guest);
    return tailrace_transaction_append(transaction, &event, 1);
}

int main(void) {
    tailrace_client *client;
    theatre own;
    check(tailrace_connect(NULL, 0, &client));
    check(tailrace_table_open(client, "c-seats", NULL, TAILRACE_CREATE, &own.seats));
    check(tailrace_stream_open(client, "c-moves", TAILRACE_CREATE, &own.moves));
    check(tailrace_put(own.seats, text("a1"), text("ann"), TAILRACE_ANY_VERSION, NULL));

    int first = tailrace_transact(client, move, &own);
    printf("%d and then %d\n", first, tailrace_transact(client, move, &own));

    tailrace_stream_free(own.moves);
    tailrace_table_free(own.seats);
    tailrace_client_free(client);
    return 0;
}
