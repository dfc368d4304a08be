/* A table with aligned columns. */
#pragma once

#include "client/cli/base/list.h"
#include "client/cli/base/page.h"

#define TABLE_COLUMNS_MAX 6

/* Set the headings, and leave the rest zero. */
struct table {
    const char *headings[TABLE_COLUMNS_MAX];
    const char *indent;
    struct list rows;
};

/* Starts a row. */
void table_row(struct table *table, enum style style);

/* Fills the row's next cell. */
void table_cell(struct table *table, const char *format, ...) PRINTF(2, 3);

/* Appends to the cell that was filled last. */
void table_append(struct table *table, const char *format, ...) PRINTF(2, 3);

/* Prints the table without its empty columns, and frees the rows. */
void table_print(struct table *table, struct page *page);
