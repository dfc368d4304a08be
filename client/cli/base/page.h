/*
 * Writing text that came from clients, so that it stays text.
 *
 * Control characters become spaces. Characters that are invisible, or that reorder a line, become
 * \uXXXX, which is also how JSON spells them: so JSON goes the same way, and keeps its meaning.
 */
#pragma once

#include <stdio.h>

#include "shm/failure.h"

enum style {
    STYLE_PLAIN,
    STYLE_STRONG,
    STYLE_FAINT,
    STYLE_GOOD,
    STYLE_WARNING,
    STYLE_BAD,
};

struct page {
    FILE *file;
    bool colour;
    char *text; /* of a page in memory */
    size_t size;
};

/* Whether standard output is a terminal that understands escape sequences. */
bool terminal_is_capable(void);

/* Standard output, in colour if that is a terminal and $NO_COLOR is not set. */
struct page *page_standard(void);

/* Starts a plain page in memory, which must not move until page_take() returns its text. */
void page_open(struct page *page);
char *page_take(struct page *page);

/* A newline is a control character too, so only page_line() and page_break() end a line. */
void page_print(struct page *page, const char *format, ...) PRINTF(2, 3);
void page_styled(struct page *page, enum style style, const char *format, ...) PRINTF(3, 4);
void page_line(struct page *page, enum style style, const char *format, ...) PRINTF(3, 4);
void page_break(struct page *page);

/* The columns that text from a page takes on a terminal. */
size_t text_width(const char *text);

/* How many bytes of a page's line fit in that many columns. Its colours take none. */
size_t line_fit(const char *line, size_t columns);

/* Prints "shmsync: " and a line on standard error. */
void complain(const char *format, ...) PRINTF(1, 2);
