#include "client/cli/why/sentence.h"

#include <string.h>

#include "client/cli/base/units.h"
#include "client/cli/report/kinds.h"
#include "client/cli/why/wording.h"

#define SERIES_MAX 6

#define LABEL_AT_HOST(entry) \
    json_text(entry, "label"), json_has(entry, "host") ? "@" : "", json_text(entry, "host")

void series_describe(struct page *page, const struct list *items, const char *conjunction,
                     void (*describe)(struct page *page, const void *item))
{
    size_t named = items->count > SERIES_MAX ? SERIES_MAX - 1 : items->count;

    for (size_t i = 0; i < named; i++) {
        if (i && i + 1 == items->count)
            page_print(page, " %s ", conjunction);
        else if (i)
            page_print(page, ", ");
        describe(page, items->items[i]);
    }
    if (named < items->count)
        page_print(page, " %s %zu more", conjunction, items->count - named);
}

/* ---- Members ---- */

static const char *trouble_phrase(const struct process *process)
{
    enum condition condition = process->condition;
    return condition == CONDITION_UNINTERRUPTIBLE ? "in uninterruptible sleep"
                                                  : condition_name(condition);
}

/* It leaves the bracket open. */
static void identity_describe(struct page *page, const struct member *member)
{
    page_styled(page, STYLE_STRONG, "%s%s%s", LABEL_AT_HOST(member->entry));
    page_print(page, " (pid %s", json_text(member->entry, "pid"));
    if (member->local_pid && (uint64_t)member->local_pid != json_number(member->entry, "pid"))
        page_print(page, ", here %d", member->local_pid);
}

void member_describe(struct page *page, const void *item)
{
    const struct member *member = item;

    identity_describe(page, member);
    if (member_cannot_run(member)) {
        page_print(page, ", ");
        page_styled(page, STYLE_BAD, "%s", trouble_phrase(&member->process));
    }
    page_print(page, ")");
}

/* The label is enough for a waiter, unless it is a script's, which says nothing. */
static void waiter_describe(struct page *page, const void *item)
{
    const struct member *member = item;
    const char *label = json_text(member->entry, "label");

    if (member_cannot_run(member) || strncmp(label, "shmsync-", strlen("shmsync-")) == 0)
        member_describe(page, member);
    else
        page_print(page, "%s%s%s", LABEL_AT_HOST(member->entry));
}

static void object_describe(struct page *page, const cJSON *object)
{
    page_print(page, "%s%s ", json_flag(object, "unlinked") ? "unlinked " : "",
               kind_phrase(object));
    page_styled(page, STYLE_STRONG, "%s", json_text(object, "name"));
}

static void holding_describe(struct page *page, const void *item)
{
    const struct holding *holding = item;
    const char *key = kind_view(holding->object)->holding;

    object_describe(page, holding->object);
    page_print(page, " %s %s", key,
               json_text(json_has(holding->holder, key) ? holding->holder : holding->object, key));
}

/* ---- Blanks ---- */

size_t ranks_find_opened(const cJSON *object, bool opened[SHMSYNC_GROUP_MAX])
{
    const cJSON *holders = json_item(object, "holders");
    const cJSON *elsewhere = json_item(object, "elsewhere");
    const cJSON *closed = json_item(object, "closed_ranks");
    uint64_t ranks = json_number(object, json_has(object, "parties") ? "parties" : "readers");
    const cJSON *holder;
    const cJSON *rank;

    memset(opened, false, SHMSYNC_GROUP_MAX);
    cJSON_ArrayForEach(holder, holders)
        opened[json_number(holder, "rank") % SHMSYNC_GROUP_MAX] = true;
    cJSON_ArrayForEach(holder, elsewhere)
        opened[json_number(holder, "rank") % SHMSYNC_GROUP_MAX] = true;
    cJSON_ArrayForEach(rank, closed)
        opened[json_as_number(rank) % SHMSYNC_GROUP_MAX] = true;
    return MIN(ranks, SHMSYNC_GROUP_MAX);
}

/* "2, 5-7" */
static void unopened_describe(struct page *page, const struct stall *stall)
{
    bool opened[SHMSYNC_GROUP_MAX];
    size_t ranks = ranks_find_opened(stall->object, opened);
    size_t ranges = 0;

    for (size_t rank = 0; rank < ranks; rank++) {
        if (opened[rank])
            continue;
        size_t first = rank;
        while (rank + 1 < ranks && !opened[rank + 1])
            rank++;
        if (ranges++ == SERIES_MAX) {
            page_print(page, " and others");
            return;
        }
        page_print(page, "%s%zu", ranges > 1 ? ", " : "", first);
        if (rank > first)
            page_print(page, "-%zu", rank);
    }
}

/* "5", or "5 to 8" */
static void targets_describe(struct page *page, const struct stall *stall)
{
    uint64_t least = UINT64_MAX;
    uint64_t most = 0;

    for (size_t i = 0; i < stall->waits.count; i++) {
        uint64_t target = json_number(stall->waits.items[i], "target");
        least = MIN(least, target);
        most = MAX(most, target);
    }
    page_print(page, "%lu", least);
    if (most > least)
        page_print(page, " to %lu", most);
}

static void last_worker_describe(struct page *page, const cJSON *worker)
{
    if (worker)
        page_print(page, "; the last was %s (pid %s)", json_text(worker, "label"),
                   json_text(worker, "pid"));
}

static void blank_fill(struct page *page, const struct stall *stall, const char *blank)
{
    uint64_t behind = json_number(stall->stated, "behind");

    if (strcmp(blank, "object") == 0)
        object_describe(page, stall->object);
    else if (strcmp(blank, "waiters") == 0)
        series_describe(page, &stall->waiters, "and", member_describe);
    else if (strcmp(blank, "have") == 0)
        page_print(page, "%s", stall->waiters.count == 1 ? "has" : "have");
    else if (strcmp(blank, "wanted") == 0)
        targets_describe(page, stall);
    else if (strcmp(blank, "absent") == 0)
        page_print(page, "%lu", stall->absent);
    else if (strcmp(blank, "s") == 0)
        page_print(page, "%s", plural(stall->absent));
    else if (strcmp(blank, "ranks") == 0)
        unopened_describe(page, stall);
    else if (strcmp(blank, "cause") == 0)
        page_print(page, "%s", stall->cause);
    else if (strcmp(blank, "is") == 0)
        page_print(page, "%s", stall->blockers.count == 1 ? "is" : "are");
    else if (strcmp(blank, "behind") == 0)
        page_print(page, "%lu message%s", behind, plural(behind));
    else if (strcmp(blank, "held") == 0)
        page_print(page, "%s", duration_phrase(json_number(stall->stated, "held_ns")).text);
    else if (strcmp(blank, "last") == 0)
        last_worker_describe(page, json_item(stall->object, "last_worker"));
    else
        page_print(page, "%s", json_text(stall->object, blank));
}

void phrase_fill(struct page *page, const struct stall *stall, const char *phrase)
{
    AUTO_FREE char *copy = phrase ? memory_check(strdup(phrase)) : NULL;

    for (char *rest = copy; rest;) {
        page_print(page, "%s", strsep(&rest, "{"));
        if (rest)
            blank_fill(page, stall, strsep(&rest, "}"));
    }
}

/* ---- Stalls ---- */

/* Both lists are in the members' order. */
static bool is_waiter(const struct stall *stall, const struct vertex *member, size_t *cursor)
{
    const struct list *waiters = &stall->waiters;

    while (*cursor < waiters->count &&
           ((const struct vertex *)waiters->items[*cursor])->number < member->number)
        ++*cursor;
    return *cursor < waiters->count && waiters->items[*cursor] == member;
}

/* The blockers worth naming, those that cannot run first. */
static struct list blockers_choose(const struct stall *stall, const struct wording *wording)
{
    AUTO_LIST struct list able = {0};
    AUTO_LIST struct list waiting = {0};
    struct list chosen = {0};
    size_t cursor = 0;

    for (size_t i = 0; i < stall->blockers.count; i++) {
        const struct member *member = stall->blockers.items[i];
        if (member_cannot_run(member))
            list_add(&chosen, member);
        else if (wording->waiters_are_done && is_waiter(stall, &member->vertex, &cursor))
            list_add(&waiting, member);
        else
            list_add(&able, member);
    }

    const struct list *rest = chosen.count || able.count || stall->absent ? &able : &waiting;
    for (size_t i = 0; i < rest->count; i++)
        list_add(&chosen, rest->items[i]);
    return chosen;
}

static void blockers_describe(struct page *page, const struct stall *stall,
                              const struct wording *wording)
{
    AUTO_LIST struct list blockers = blockers_choose(stall, wording);
    const char *conjunction = stall->all ? "and" : "or";

    phrase_fill(page, stall, wording->lead);
    series_describe(page, &blockers, conjunction, member_describe);

    const struct member *only = blockers.count == 1 ? blockers.items[0] : NULL;
    if (wording->about && blockers.count) {
        phrase_fill(page, stall, wording->about);
    } else if (only && only->holdings.count) {
        page_print(page, ", which holds ");
        series_describe(page, &only->holdings, "and", holding_describe);
    } else {
        phrase_fill(page, stall, wording->several);
    }

    if (!stall->absent)
        return;
    if (blockers.count)
        page_print(page, ", %s for ", conjunction);
    phrase_fill(page, stall, wording->absent);
}

static void text_describe(struct page *page, const void *text)
{
    page_print(page, "%s", (const char *)text);
}

static void doing_describe(struct page *page, const struct stall *stall)
{
    page_print(page, " %s been %s in ", stall->waiters.count == 1 ? "has" : "have",
               duration_phrase(stall->waited).text);
    page_styled(page, STYLE_STRONG, "%s", stall->doing);
    if (stall->blockers.count || stall->missing.count)
        page_print(page, ", waiting for ");
    else
        page_print(page, ", and nobody is missing");
    series_describe(page, &stall->blockers, "and", member_describe);
    if (stall->blockers.count && stall->missing.count)
        page_print(page, ", and for ");
    series_describe(page, &stall->missing, "and", text_describe);
    page_print(page, ".");
}

void stall_describe(struct page *page, const struct stall *stall)
{
    const struct list *waiters = &stall->waiters;

    series_describe(page, waiters, "and", waiter_describe);
    if (stall->doing) {
        doing_describe(page, stall);
        return;
    }
    if (!stall->object) {
        page_print(page, " runs a command that includes ");
        series_describe(page, &stall->blockers, "and", member_describe);
        page_print(page, ".");
        return;
    }

    struct wording wording = wording_of(stall);
    page_print(page, " %s %s %s at ", waiters->count == 1 ? "has" : "have",
               stall->idle ? "idled" : "waited", duration_phrase(stall->waited).text);
    object_describe(page, stall->object);
    phrase_fill(page, stall, kind_view(stall->object)->progress);
    phrase_fill(page, stall, wording.aside);
    if (stall->blockers.count || stall->absent)
        blockers_describe(page, stall, &wording);
    else
        phrase_fill(page, stall, wording.nobody);
    page_print(page, ".");
}

/* ---- Roots ---- */

static void deadlock_describe(struct page *page, const struct root *root)
{
    AUTO_LIST struct list members = deadlock_members(root);

    page_styled(page, STYLE_BAD, "%s", root->certain ? "deadlock" : "likely deadlock");
    page_print(page, ": ");
    series_describe(page, &members, "and", member_describe);
    page_print(page, members.count == 1 ? " waits for itself" : " wait for each other");
    if (!root->certain)
        page_print(page, ", unless another thread or process steps in");
}

static void culprit_describe(struct page *page, const struct member *member)
{
    identity_describe(page, member);
    page_print(page, ") is ");
    if (member_cannot_run(member)) {
        page_styled(page, STYLE_BAD, "%s", trouble_phrase(&member->process));
    } else if (member->halted_pid) {
        page_print(page, "held up by its command: ");
        page_styled(page, STYLE_STRONG, "%s", member->halted.name);
        page_print(page, " (pid %d) is ", member->halted_pid);
        page_styled(page, STYLE_BAD, "%s", trouble_phrase(&member->halted));
    } else if (member->doing) {
        page_print(page, "busy: it has been %s in ",
                   duration_phrase(json_number(member->doing, "lasted_ns")).text);
        page_styled(page, STYLE_STRONG, "%s", json_text(member->doing, "what"));
    } else if (!member->main_outside && !member->others_outside && member_stall(member, true)) {
        page_print(page, "idle at ");
        object_describe(page, member_stall(member, true)->object);
    } else if (member->process.condition == CONDITION_RUNNING) {
        page_print(page, "running");
    } else if (member->stalls.count) {
        page_print(
            page,
            "busy in a thread or task that does not wait here, or is held up by one that does");
    } else {
        page_print(page, "busy, or waits for something other than this space");
    }
}

static void absence_describe(struct page *page, const struct stall *stall)
{
    struct wording wording = wording_of(stall);

    if (!stall->doing) {
        phrase_fill(page, stall, stall->absent ? wording.root_absent : wording.root);
    } else {
        series_describe(page, &stall->missing, "and", text_describe);
        page_print(page, " %s gone, or never attached", stall->absent == 1 ? "has" : "have");
    }
}

void rival_describe(struct page *page, const void *item)
{
    const struct root *root = item;
    AUTO_LIST struct list members = deadlock_members(root);

    if (root->vertex) {
        member_describe(page, root->vertex->member);
        return;
    }
    page_print(page, "a deadlock of ");
    series_describe(page, &members, "with", member_describe);
}

void root_describe(struct page *page, const struct root *root)
{
    if (!root->vertex)
        deadlock_describe(page, root);
    else if (vertex_stall(root->vertex))
        absence_describe(page, (const struct stall *)root->vertex);
    else
        culprit_describe(page, (const struct member *)root->vertex);
    if (root->presumed.count) {
        page_print(page, ". It is vital, and ");
        series_describe(page, &root->presumed, "and", waiter_describe);
        page_print(page, " may wait for it outside this space");
    }
    page_print(page, ".");
}
