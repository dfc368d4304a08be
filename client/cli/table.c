#include "client/cli/table.h"

#include <stdio.h>
#include <string.h>
#include <wchar.h>

#define GAP 2

static int text_width(const char *text)
{
    wchar_t wide[MESSAGE_SIZE];
    size_t count = mbstowcs(wide, text, COUNT_OF(wide));
    int width = count == (size_t)-1 ? -1 : wcswidth(wide, count);
    return width < 0 ? (int)strlen(text) : width;
}

static void row_print(const struct row *row, const int widths[TABLE_COLUMNS])
{
    int padding = GAP;

    for (size_t column = 0; column < TABLE_COLUMNS; column++) {
        const char *cell = row->cells[column];
        if (cell[0]) {
            printf("%*s%s", padding, "", cell);
            padding = 0;
        }
        padding += widths[column] - text_width(cell) + GAP;
    }
    putchar('\n');
}

static void row_fill(struct row *row, const cJSON *item,
                     void (*describe)(const cJSON *item, struct row *row))
{
    for (size_t column = 0; column < TABLE_COLUMNS; column++)
        row->cells[column][0] = '\0';
    describe(item, row);
}

void table_print(const char *const headings[TABLE_COLUMNS], const cJSON *items,
                 void (*describe)(const cJSON *item, struct row *row))
{
    int widths[TABLE_COLUMNS];
    struct row heading;
    struct row row;
    const cJSON *item;

    if (!items || !items->child)
        return;
    for (size_t column = 0; column < TABLE_COLUMNS; column++) {
        text_clean(heading.cells[column], MESSAGE_SIZE, headings[column]);
        widths[column] = text_width(headings[column]);
    }
    cJSON_ArrayForEach(item, items) {
        row_fill(&row, item, describe);
        for (size_t column = 0; column < TABLE_COLUMNS; column++) {
            int width = text_width(row.cells[column]);
            widths[column] = MAX(widths[column], width);
        }
    }

    putchar('\n');
    row_print(&heading, widths);
    cJSON_ArrayForEach(item, items) {
        row_fill(&row, item, describe);
        row_print(&row, widths);
    }
}
