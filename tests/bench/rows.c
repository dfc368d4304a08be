#include "tests/bench/bench.h"

const struct row *const row_lists[] = {
    round_trip_rows, fast_path_rows, sleeper_rows, contention_rows, daemon_rows,
    scale_rows,      crowd_rows,     outage_rows,  command_rows,    message_rows,
    pool_rows,       python_rows,    NULL};
