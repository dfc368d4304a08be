/*
 * Reading a status of any size, and keeping only what the graph of waits needs: the spaces in which
 * someone waits, and of their objects those that are waited for or held.
 */
#pragma once

#include "client/cli/query/query.h"

struct survey {
    /* Optional. They see each object of a space and then that space, which may lack some. */
    void (*see_object)(void *context, const cJSON *object);
    void (*see_space)(void *context, const cJSON *space);
    void *context;
    bool keeps_bridged; /* with their cluster's objects, since other hosts may wait for them */

    /* Set by survey_take(). */
    cJSON *status; /* in which each wait has its cause, and each object its stalls */
    size_t spaces; /* all of them, kept or not */
    uint64_t blur; /* the longest that any of them took to read */
};

/* Follows the filters in the arguments, and fails as a query does. */
int survey_take(struct survey *survey, struct query *query, const struct arguments *arguments);

/* Whether someone waits in the space, or it has ended. */
bool survey_keeps(const cJSON *space);

static inline void survey_free(struct survey *survey)
{
    cJSON_Delete(survey->status);
}

#define AUTO_SURVEY __attribute__((cleanup(survey_free)))
