/* Members are boxes and stalls are ellipses. An arrow means "waits for", and red marks a root. */
#include "client/cli/base/units.h"
#include "client/cli/report/kinds.h"
#include "client/cli/report/report.h"
#include "client/cli/why/explain.h"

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
static void id_print(FILE *file, size_t space, const struct node *node)
{
    fprintf(file, "%s_%zu_%zu", node->is_stall ? "stall" : "member", space, node->number);
}

static void stall_label(struct page *page, const struct stall *stall)
{
    if (!stall->object) {
        page_print(page, "its command");
        return;
    }
    page_line(page, STYLE_PLAIN, "%s %s", kind_phrase(stall->object),
              json_text(stall->object, "name"));
    page_print(page, "%s", duration_phrase(stall->waited).text);
    if (stall->node.root && stall->node.root->node == &stall->node) {
        page_break(page);
        root_describe(page, stall->node.root);
    }
}

static void node_print(FILE *file, size_t space, const struct node *node)
{
    bool idle = node_is_idle(node);
    bool is_root = !idle && (node->knot || (node->root && node->root->node == node));
    struct page page;

    page_open(&page);
    if (node->is_stall)
        stall_label(&page, (const struct stall *)node);
    else
        party_describe(&page, (const struct party *)node);

    fputs("    ", file);
    id_print(file, space, node);
    fputs(" [", file);
    label_print(file, &page);
    fprintf(file, "%s%s%s];\n", node->is_stall ? "" : ", shape=box", idle ? ", style=dashed" : "",
            is_root ? ", color=red" : "");

    for (size_t i = 0; i < node->needs.count; i++) {
        const struct node *needed = node->needs.items[i];
        fputs("    ", file);
        id_print(file, space, node);
        fputs(" -> ", file);
        id_print(file, space, needed);
        fputs(node->knot && node->knot == needed->knot ? " [color=red];\n" : ";\n", file);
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

    for (size_t i = 0; i < graph->parties.count; i++) {
        const struct node *party = graph->parties.items[i];
        if (party->needs.count || party->needed_by.count)
            node_print(file, number, party);
    }
    for (size_t i = 0; i < graph->stalls.count; i++)
        node_print(file, number, graph->stalls.items[i]);
    fputs("  }\n", file);
}
