/* Members are boxes and stalls are ellipses. An arrow means "waits for", and red marks a root. */
#include "client/cli/base/units.h"
#include "client/cli/report/kinds.h"
#include "client/cli/report/report.h"
#include "client/cli/why/explain.h"
#include "client/cli/why/wording.h"

/* Takes the page. In a label, a backslash starts an escape and an ampersand an entity. */
static void label_print(FILE *file, struct page *page)
{
    AUTO_FREE char *text = page_take(page);

    fputs("label=\"", file);
    for (const char *next = text; *next; next++) {
        if (*next == '"' || *next == '\\')
            fprintf(file, "\\%c", *next);
        else if (*next == '&')
            fputs("&amp;", file);
        else if (*next == '\n')
            fputs("\\n", file);
        else
            fputc(*next, file);
    }
    fputc('"', file);
}

/* No name of a client's is ever part of an identifier. */
static void id_print(FILE *file, size_t space, const struct vertex *vertex)
{
    fprintf(file, "%s_%zu_%zu", vertex->member ? "member" : "stall", space, vertex->number);
}

static void stall_label(struct page *page, const struct stall *stall)
{
    if (!stall->object) {
        page_print(page, "%s", stall->doing ?: "its command");
        return;
    }
    page_line(page, STYLE_PLAIN, "%s %s", kind_phrase(stall->object),
              json_text(stall->object, "name"));

    const char *label = wording_of(stall).label;
    if (label) {
        phrase_fill(page, stall, label);
        page_break(page);
    }
    page_print(page, "%s", duration_phrase(stall->waited).text);
    if (stall->vertex.root && stall->vertex.root->vertex == &stall->vertex) {
        page_break(page);
        root_describe(page, stall->vertex.root);
    }
}

/* The root that the vertex is, or is part of, unless that is doubtful. */
static const struct root *root_naming(const struct vertex *vertex)
{
    const struct root *root = vertex->member ? vertex->member->culprit : vertex->deadlock;

    if (!root && vertex->root && vertex->root->vertex == vertex)
        root = vertex->root;
    return root && !root->doubtful ? root : NULL;
}

static void vertex_print(FILE *file, size_t space, const struct vertex *vertex)
{
    const struct stall *stall = vertex_stall(vertex);
    const struct list *needs = stall ? &stall->blockers : &vertex->member->stalls;
    bool idle = stall && stall->idle;
    const struct root *root = root_naming(vertex);
    struct page page;

    page_open(&page);
    if (stall)
        stall_label(&page, stall);
    else
        member_describe(&page, (const struct member *)vertex);

    fputs("    ", file);
    id_print(file, space, vertex);
    fputs(" [", file);
    label_print(file, &page);
    fprintf(file, "%s%s%s];\n", stall ? "" : ", shape=box", idle ? ", style=dashed" : "",
            root ? ", color=red" : "");

    for (size_t i = 0; i < needs->count; i++) {
        const struct vertex *needed = needs->items[i];
        fputs("    ", file);
        id_print(file, space, vertex);
        fputs(" -> ", file);
        id_print(file, space, needed);
        fputs(root && root == root_naming(needed) ? " [color=red];\n" : ";\n", file);
    }
}

void explain_in_dot(FILE *file, const struct graph *graph, size_t number)
{
    struct page title;

    page_open(&title);
    space_print_title(&title, graph->space);
    fprintf(file, "  subgraph cluster_%zu {\n    ", number);
    label_print(file, &title);
    fputs(";\n", file);

    for (size_t i = 0; i < graph->members.count; i++) {
        if (member_is_involved(graph->members.items[i]))
            vertex_print(file, number, graph->members.items[i]);
    }
    for (size_t i = 0; i < graph->stalls.count; i++)
        vertex_print(file, number, graph->stalls.items[i]);
    fputs("  }\n", file);
}
