#include "client/cli/report/screen.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "client/cli/base/page.h"

/* The alternate screen, with no cursor, and no wrapping even where a width is misjudged. */
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[m\033[?7h\033[?25h\033[?1049l"
#define HOME "\033[H"
#define CLEAR_LINE "\033[K"
#define CUT_MARK "\033[m>"

static struct termios original;
static bool has_keyboard;

static void sequence_write(const char *sequence)
{
    /* A terminal that has hung up needs nothing. */
    (void)!write(STDOUT_FILENO, sequence, strlen(sequence));
}

static void terminal_take(void)
{
    struct termios raw = original;

    raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    raw.c_cc[VMIN] = 1;
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    sequence_write(ENTER);
}

void screen_leave(void)
{
    sequence_write(LEAVE);
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &original);
}

/* A handler, unlike a signalfd, also acts during a query to a daemon that does not answer. */
static void on_signal(int number)
{
    struct sigaction own;
    int saved = errno;

    if (number == SIGWINCH)
        return;
    screen_leave();
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, &own);
    raise(number);

    /* It was a stop, and has been continued. */
    sigaction(number, &own, NULL);
    terminal_take();
    errno = saved;
}

void screen_enter(void)
{
    static const int signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_NODEFER | SA_RESTART};

    has_keyboard = tcgetattr(STDIN_FILENO, &original) == 0;
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], &action, NULL);
    terminal_take();
}

static struct winsize screen_size(void)
{
    struct winsize size = {0};

    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return size.ws_row && size.ws_col ? size : (struct winsize){.ws_row = 24, .ws_col = 80};
}

size_t screen_height(void)
{
    return screen_size().ws_row;
}

/* A count that was cut without a mark would look like a smaller one. */
static void line_draw(const char *line, size_t width)
{
    bool whole = line_fit(line, width) == strcspn(line, "\n");
    printf(CLEAR_LINE "%.*s%s", (int)line_fit(line, width - !whole), line, whole ? "" : CUT_MARK);
}

static const char *line_next(const char *line)
{
    const char *end = strchrnul(line, '\n');
    return *end ? end + 1 : end;
}

void screen_draw(const char *text, size_t *skipped)
{
    struct winsize size = screen_size();
    size_t height = size.ws_row;
    size_t lines = 0;

    for (const char *line = text; *line; line = line_next(line))
        lines++;
    *skipped = MIN(*skipped, lines - MIN(lines, height));

    fputs(HOME, stdout);
    for (size_t row = 0; row < height; row++) {
        fputs(row ? "\n" : "", stdout);
        line_draw(text, size.ws_col);
        for (size_t passed = 0; passed <= (row ? 0 : *skipped); passed++)
            text = line_next(text);
    }
    fflush(stdout);
}

static enum key key_of(const char *input)
{
    static const struct {
        const char *input;
        enum key key;
    } keys[] = {
        {"q", KEY_QUIT},      {"k", KEY_UP},
        {"\033[A", KEY_UP},   {"j", KEY_DOWN},
        {"\033[B", KEY_DOWN}, {"\033[5~", KEY_PAGE_UP},
        {"b", KEY_PAGE_UP},   {"\033[6~", KEY_PAGE_DOWN},
        {" ", KEY_PAGE_DOWN},
    };

    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (strncmp(input, keys[i].input, strlen(keys[i].input)) == 0)
            return keys[i].key;
    }
    return KEY_REDRAW;
}

enum key screen_await_key(int64_t deadline)
{
    struct pollfd keyboard = {.fd = has_keyboard ? STDIN_FILENO : -1, .events = POLLIN};
    int64_t left = deadline - clock_now();
    struct timespec timeout = timespec_of(MAX(left, 0));
    char input[16] = "";

    int ready = ppoll(&keyboard, 1, &timeout, NULL);
    if (ready <= 0)
        return ready ? KEY_REDRAW : KEY_NONE;
    return read(STDIN_FILENO, input, sizeof(input) - 1) > 0 ? key_of(input) : KEY_QUIT;
}
