#include "client/cli/report/table.h"

#include <string.h>

#define GAP 2
#define WIDEST 48 /* a wider cell pushes only its own row out of line */

struct row {
    enum style style;
    size_t count;
    char *cells[TABLE_COLUMNS_MAX]; /* as they will be shown */
};

void table_row(struct table *table, enum style style)
{
    struct row *row = memory_allocate(sizeof(*row));
    row->style = style;
    list_add(&table->rows, row);
}

static struct row *row_last(const struct table *table)
{
    return table->rows.items[table->rows.count - 1];
}

static void cell_append(char **cell, const char *format, va_list args) PRINTF(2, 0);

static void cell_append(char **cell, const char *format, va_list args)
{
    char text[2 * MESSAGE_SIZE];
    struct page page;

    vsnprintf(text, sizeof(text), format, args);
    page_open(&page);
    page_print(&page, "%s%s", *cell ? *cell : "", text);
    free(*cell);
    *cell = page_take(&page);
}

void table_cell(struct table *table, const char *format, ...)
{
    struct row *row = row_last(table);
    va_list args;

    va_start(args, format);
    cell_append(&row->cells[row->count++], format, args);
    va_end(args);
}

void table_append(struct table *table, const char *format, ...)
{
    struct row *row = row_last(table);
    va_list args;

    va_start(args, format);
    cell_append(&row->cells[row->count - 1], format, args);
    va_end(args);
}

/* A column in which no row has anything keeps the width 0. */
static void widths_measure(const struct table *table, size_t widths[TABLE_COLUMNS_MAX])
{
    for (size_t i = 0; i < table->rows.count; i++) {
        const struct row *row = table->rows.items[i];
        for (size_t column = 0; column < row->count; column++) {
            size_t width = text_width(row->cells[column]);
            size_t least = strlen(table->headings[column]);
            if (width)
                widths[column] = MAX(widths[column], width > WIDEST ? least : MAX(width, least));
        }
    }
}

static void line_print(const struct table *table, const char *const cells[TABLE_COLUMNS_MAX],
                       const size_t widths[TABLE_COLUMNS_MAX], enum style style, struct page *page)
{
    size_t padding = 0; /* owed, so that no line ends in spaces */

    fputs(table->indent ? table->indent : "", page->file);
    for (size_t column = 0; column < TABLE_COLUMNS_MAX && cells[column]; column++) {
        if (!widths[column])
            continue;
        if (cells[column][0]) {
            page_styled(page, style, "%*s%s", (int)padding, "", cells[column]);
            padding = 0;
        }
        size_t width = text_width(cells[column]);
        padding += widths[column] - MIN(width, widths[column]) + GAP;
    }
    page_break(page);
}

void table_print(struct table *table, struct page *page)
{
    size_t widths[TABLE_COLUMNS_MAX] = {0};

    widths_measure(table, widths);
    line_print(table, table->headings, widths, STYLE_FAINT, page);
    for (size_t i = 0; i < table->rows.count; i++) {
        struct row *row = table->rows.items[i];
        line_print(table, (const char *const *)row->cells, widths, row->style, page);
        for (size_t column = 0; column < row->count; column++)
            free(row->cells[column]);
    }
    list_free_items(&table->rows);
}
