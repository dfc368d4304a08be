/* The members' spans, laid out on tracks and joined by arrows. */
#pragma once

#include "client/cli/query/query.h"
#include "shm/recording.h"

struct slice {
    enum span_type type;
    const struct timeline_member *member;
    uint64_t thread;
    uint64_t task;
    uint64_t start;
    uint64_t end;
    uint64_t object; /* an arrow's two ends agree in these. It is a bed for a wait or a wake. */
    uint64_t job;
    char *name;
    char *details; /* a JSON object */
    bool open;

    /* Set by timeline_arrange(). */
    const struct slice *cause; /* the wake that ended a wait, or the send of a job */
    bool is_cause;
    const struct track *track; /* NULL if it is left out */
    const struct slice *parent;
};

/* On one track slices nest. So a thread needs more of them for jobs and tasks that overlap. */
struct track {
    size_t number;
    const struct slice *first;
    const struct slice *last;
};

struct timeline_member {
    size_t number;
    const cJSON *entry;
    struct list slices;
};

struct timeline {
    cJSON *result; /* without the spans */
    struct list members;
    struct list tracks;
    struct list unowned; /* the slices of the member that is being read */
};

/* Follows the filters in the arguments, and fails as a query does. */
int timeline_read(struct timeline *timeline, struct query *query,
                  const struct arguments *arguments);

void timeline_arrange(struct timeline *timeline);

/* In the Trace Event Format, one event a line. */
void timeline_print(const struct timeline *timeline);

void timeline_free(struct timeline *timeline);
