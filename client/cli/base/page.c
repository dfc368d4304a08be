#include "client/cli/base/page.h"

#include <string.h>
#include <wchar.h>

#include "client/cli/base/list.h"
#include "shm/paths.h"

bool terminal_is_capable(void)
{
    const char *name = environment_get("TERM");
    return isatty(STDOUT_FILENO) && name && strcmp(name, "dumb") != 0;
}

struct page *page_standard(void)
{
    static struct page page;

    if (!page.file) {
        page.file = stdout;
        page.colour = terminal_is_capable() && !environment_get("NO_COLOR");
    }
    return &page;
}

void page_open(struct page *page)
{
    *page = (struct page){0};
    page->file = memory_check(open_memstream(&page->text, &page->size));
}

char *page_take(struct page *page)
{
    return memory_check(fclose(page->file) == 0 ? page->text : NULL);
}

static void text_write(FILE *file, const char *text)
{
    size_t size = ESCAPED_SIZE(strlen(text));
    AUTO_FREE char *escaped = memory_allocate(size);

    text_escape(escaped, size, text);
    fputs(escaped, file);
}

static void page_write(struct page *page, enum style style, const char *format, va_list args)
    PRINTF(3, 0);

static void page_write(struct page *page, enum style style, const char *format, va_list args)
{
    static const char *const codes[] = {
        [STYLE_STRONG] = "1",   [STYLE_FAINT] = "2", [STYLE_GOOD] = "32",
        [STYLE_WARNING] = "33", [STYLE_BAD] = "31",
    };
    bool styled = page->colour && style != STYLE_PLAIN;
    AUTO_FREE char *text = NULL;

    if (vasprintf(&text, format, args) < 0)
        text = memory_check(NULL);
    if (styled)
        fprintf(page->file, "\033[%sm", codes[style]);
    text_write(page->file, text);
    if (styled)
        fputs("\033[m", page->file);
}

void page_print(struct page *page, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    page_write(page, STYLE_PLAIN, format, args);
    va_end(args);
}

void page_styled(struct page *page, enum style style, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    page_write(page, style, format, args);
    va_end(args);
}

void page_line(struct page *page, enum style style, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    page_write(page, style, format, args);
    va_end(args);
    page_break(page);
}

void page_break(struct page *page)
{
    fputc('\n', page->file);
}

/* Moves past a character, or past a change of colour, and returns the columns that it takes. */
static size_t width_take(const char **text)
{
    uint32_t point;

    if (**text == '\033') {
        *text = strchr(*text, 'm') + 1;
        return 0;
    }
    *text += utf8_decode(*text, &point);
    int width = wcwidth((wchar_t)point);
    return width < 0 ? 1 : (size_t)width;
}

size_t text_width(const char *text)
{
    size_t width = 0;

    while (*text)
        width += width_take(&text);
    return width;
}

size_t line_fit(const char *line, size_t columns)
{
    const char *next = line;
    size_t length = 0;

    for (size_t width = 0; *next && *next != '\n' && (width += width_take(&next)) <= columns;)
        length = (size_t)(next - line);
    return length;
}

/* The line is written in one piece, because many commands of one script share standard error. */
void complain(const char *format, ...)
{
    struct page page;
    va_list args;

    page_open(&page);
    va_start(args, format);
    page_write(&page, STYLE_PLAIN, format, args);
    va_end(args);

    AUTO_FREE char *line = page_take(&page);
    fprintf(stderr, "shmsync: %s\n", line);
}
