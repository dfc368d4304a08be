#include "client/cli/base/units.h"
#include "client/cli/commands/commands.h"
#include "client/cli/query/query.h"
#include "client/cli/report/report.h"
#include "client/cli/report/screen.h"

#define LEAST_INTERVAL (10 * MILLISECOND)

static void heading_print(struct page *page, const cJSON *daemon, bool on_screen)
{
    page_styled(page, STYLE_STRONG, "%.19s", date_phrase((uint64_t)clock_wall()).text);
    page_print(page, "  shmsyncd %s, pid %s, up %s", json_text(daemon, "version"),
               json_text(daemon, "pid"), age_phrase(json_number(daemon, "started_ns")).text);
    page_line(page, STYLE_FAINT, "%s", on_screen ? "  (q quits)" : "");
    page_break(page);
}

/* Shows one frame until the deadline. Returns false if the user has quit. */
static bool frame_show(const cJSON *status, const char *problem, int64_t deadline, size_t *skipped)
{
    struct page page;

    page_open(&page);
    page.colour = page_standard()->colour;
    if (status) {
        heading_print(&page, json_item(status, "daemon"), true);
        report_print_trouble_first(&page, status);
    } else {
        page_line(&page, STYLE_BAD, "%s", problem);
    }
    AUTO_FREE char *text = page_take(&page);

    for (;;) {
        screen_draw(text, skipped);
        enum key key = screen_await_key(deadline);
        size_t step = key == KEY_UP || key == KEY_DOWN ? 1 : screen_height() - 1;

        if (key == KEY_NONE || key == KEY_QUIT)
            return key == KEY_NONE;
        if (key == KEY_UP || key == KEY_PAGE_UP)
            *skipped -= MIN(*skipped, step);
        if (key == KEY_DOWN || key == KEY_PAGE_DOWN)
            *skipped += step;
    }
}

/* Prints one frame after the last. Returns false if it cannot. */
static bool frame_print(const cJSON *status, const char *problem, bool as_json)
{
    if (!status) {
        complain("%s", problem);
    } else if (as_json) {
        json_print(status);
    } else {
        heading_print(page_standard(), json_item(status, "daemon"), false);
        report_print_trouble_first(page_standard(), status);
        page_break(page_standard());
    }
    return fflush(stdout) == 0;
}

int command_top(const struct arguments *arguments)
{
    int64_t interval = option_duration(arguments, OPTION_INTERVAL, SECOND);
    uint64_t frames = option_number(arguments, OPTION_COUNT, UINT64_MAX);
    bool as_json = option_given(arguments, OPTION_JSON);
    bool on_screen = terminal_is_capable() && !as_json && !option_given(arguments, OPTION_COUNT);
    size_t skipped = 0;

    if (interval < LEAST_INTERVAL)
        usage_fail(arguments, "--interval needs 10ms or more");

    AUTO_QUERY struct query query = query_make(arguments);
    for (uint64_t frame = 0; frame < frames; frame++) {
        AUTO_JSON cJSON *status = NULL;
        int result = query_status(&query, arguments, &status);
        query_close(&query); /* so that a restart between two frames costs neither */
        if (result < 0 && frame == 0)
            return exit_for(result, query.failure.message);

        if (on_screen) {
            if (frame == 0)
                screen_enter();
            if (!frame_show(status, query.failure.message, deadline_after(clock_now(), interval),
                            &skipped))
                break;
        } else {
            struct timespec pause = timespec_of(frame + 1 < frames ? interval : 0);
            if (!frame_print(status, query.failure.message, as_json))
                break;
            nanosleep(&pause, NULL);
        }
    }
    if (on_screen)
        screen_leave();
    return EXIT_SUCCESS;
}
