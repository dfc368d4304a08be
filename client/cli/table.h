/* Printing a JSON array as a table with aligned columns. */
#pragma once

#include <cJSON.h>

#include "shm/failure.h"

#define TABLE_COLUMNS 4

struct row {
    char cells[TABLE_COLUMNS][MESSAGE_SIZE];
};

/* `describe` appends to the empty cells of one item's row. An empty array prints nothing. */
void table_print(const char *const headings[TABLE_COLUMNS], const cJSON *items,
                 void (*describe)(const cJSON *item, struct row *row));

#define CELL_APPEND(row, column, ...) text_append((row)->cells[column], MESSAGE_SIZE, __VA_ARGS__)
