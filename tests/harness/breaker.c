/* Preloaded into a guest's processes. When /var/tmp/break-PID appears, it forces that process's
 * queue pairs into the error state, as a fault of the NIC would, and removes the file.
 * If /var/tmp/sent is there, it adds to that every byte that a send hands to the device. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum { PAIRS_MAX = 16384, POLL_US = 50000 };

static struct ibv_qp *pairs[PAIRS_MAX];
static int count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *await_orders(void *unused) {
    char order[64];
    snprintf(order, sizeof order, "/var/tmp/break-%d", getpid());
    for (;; usleep(POLL_US)) {
        if (access(order, F_OK) != 0) continue;
        struct ibv_qp_attr error = {.qp_state = IBV_QPS_ERR};
        int broken = 0;
        pthread_mutex_lock(&lock);
        for (int at = 0; at < count; at++) broken += !ibv_modify_qp(pairs[at], &error, IBV_QP_STATE);
        pthread_mutex_unlock(&lock);
        if (broken) unlink(order);
    }
    return unused;
}

static int sent = -1;
static int (*post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static int note_and_send(struct ibv_qp *pair, struct ibv_send_wr *first, struct ibv_send_wr **bad) {
    for (struct ibv_send_wr *request = first; request; request = request->next) {
        for (int at = 0; at < request->num_sge; at++) {
            struct ibv_sge *piece = &request->sg_list[at];
            if (write(sent, (void *)(uintptr_t)piece->addr, piece->length) < 0) perror("/var/tmp/sent");
        }
    }
    return post_send(pair, first, bad);
}

static void start(void) {
    sent = open("/var/tmp/sent", O_WRONLY | O_APPEND | O_CLOEXEC);
    pthread_t thread;
    pthread_create(&thread, NULL, await_orders, NULL);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *wanted) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    typeof(ibv_create_qp) *create = dlvsym(RTLD_NEXT, "ibv_create_qp", "IBVERBS_1.1");
    struct ibv_qp *pair = create(domain, wanted);
    if (!pair) return NULL;
    pthread_mutex_lock(&lock);
    if (count < PAIRS_MAX) pairs[count++] = pair;
    if (sent >= 0 && pair->context->ops.post_send != note_and_send) {
        post_send = pair->context->ops.post_send;
        pair->context->ops.post_send = note_and_send;
    }
    pthread_mutex_unlock(&lock);
    return pair;
}

int ibv_destroy_qp(struct ibv_qp *pair) {
    pthread_mutex_lock(&lock);
    for (int at = 0; at < count; at++) {
        if (pairs[at] == pair) pairs[at] = pairs[--count];
    }
    pthread_mutex_unlock(&lock);
    typeof(ibv_destroy_qp) *destroy = dlvsym(RTLD_NEXT, "ibv_destroy_qp", "IBVERBS_1.1");
    return destroy(pair);
}
