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
    fprintf(file, "%s_%zu_%zu", vertex->is_stall ? "stall" : "member", space, vertex->number);
}

static void stall_label(struct page *page, const struct stall *stall)
{
    if (!stall->object) {
        page_print(page, "its command");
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

static void vertex_print(FILE *file, size_t space, const struct vertex *vertex)
{
    bool idle = vertex_is_idle(vertex);
    bool is_root = !idle && (vertex->deadlock || (vertex->root && vertex->root->vertex == vertex));
    struct page page;

    page_open(&page);
    if (vertex->is_stall)
        stall_label(&page, (const struct stall *)vertex);
    else
        member_describe(&page, (const struct member *)vertex);

    fputs("    ", file);
    id_print(file, space, vertex);
    fputs(" [", file);
    label_print(file, &page);
    fprintf(file, "%s%s%s];\n", vertex->is_stall ? "" : ", shape=box", idle ? ", style=dashed" : "",
            is_root ? ", color=red" : "");

    for (size_t i = 0; i < vertex->needs.count; i++) {
        const struct vertex *needed = vertex->needs.items[i];
        fputs("    ", file);
        id_print(file, space, vertex);
        fputs(" -> ", file);
        id_print(file, space, needed);
        fputs(vertex->deadlock && vertex->deadlock == needed->deadlock ? " [color=red];\n" : ";\n",
              file);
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
