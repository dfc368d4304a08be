/* Semaphores in stream order. */
#include <pthread.h>

#include "tests/gpu/gpu.h"
#include "tests/support/test.h"

/* A host process that sends `count` signals and waits to be killed. */
static pid_t start_signaler(const char *name, uint64_t count)
{
    pid_t pid;
    CHILD(pid) {
        OK(shmsync_sem_add(open_signaler(attach("victim", 0), name, 1, 0), count));
        step_post();
        child_park();
    }
    step_await(1);
    return pid;
}

TEST(gpu_stream_waits_for_the_host)
{
    gpu_start();
    shmsync_space *space = attach("a", 0);
    shmsync_sem *out = open_signaler(space, "s", SHMSYNC_ANYONE, 0);
    shmsync_sem *in = open_waiter(space, "s", 0);

    OK(shmsync_sem_signal(out));
    FAILS(shmsync_sem_wait_stream(in, stream), SHMSYNC_EINVAL, "shmsync_sem_register");
    OK(shmsync_sem_wait_stream(registered(in), stream));
    OK(shmsync_sem_wait_stream(in, stream));
    OK(shmsync_sem_wait_value_stream(in, 5, other_stream));
    FAILS(shmsync_sem_check_stream(in), SHMSYNC_EAGAIN, "to reach 5");
    CHECK_TEXT(status_text(), "\"for\":\"stream\",\"target\":5,");
    CHECK_EQ(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);

    daemon_stop(SIGKILL);
    OK(shmsync_sem_signal(out));
    CU(cuStreamSynchronize(stream));
    CHECK_EQ(cuStreamQuery(other_stream), CUDA_ERROR_NOT_READY);
    OK(shmsync_sem_advance(out, 5));
    CU(cuStreamSynchronize(other_stream));
    OK(shmsync_sem_check_stream(in));
}

/* Both waits are asleep before the semaphore has a GPU signaler, whose stores wake nobody. */
TEST(gpu_stream_signals_hosts_that_are_already_asleep)
{
    pid_t pids[2];

    for (int i = 0; i < 2; i++) {
        CHILD(pids[i]) {
            shmsync_space *own = attach("host", 0);
            shmsync_sem *in = open_waiter(own, "s", 0);
            shmsync_poller *poller = open_poller(own);
            if (i) {
                OK(shmsync_sem_wait_async(in, poller, 0));
                OK(await_event(poller).result);
            }
            OK(shmsync_sem_wait_value(in, 1, FOREVER));
            step_post();
            OK(shmsync_sem_wait_value(in, 9, FOREVER));
            CHECK_EQ(shmsync_sem_wait_value(in, 10, FOREVER), SHMSYNC_ECLOSED);
        }
    }
    gpu_start();
    shmsync_sem *out = registered(open_signaler(attach("gpu", 0), "s", 1, 0));
    await_waits(2);

    OK(shmsync_sem_signal_stream(out, stream));
    step_await(2);
    FAILS(shmsync_sem_signal(out), SHMSYNC_EPERM, "signalled from a GPU");
    OK(shmsync_sem_advance_stream(out, 9, stream));
    OK(shmsync_sem_advance_stream(out, 3, stream));
    CLOSE(out);
    children_join(pids, 2);
}

static void take_turns(uint64_t first, uint64_t rounds)
{
    gpu_start();
    shmsync_space *space = attach("player", 0);
    uint64_t *data = gpu_view(scratch_buffer(space, "data"))->data;
    shmsync_sem *out = registered(open_signaler(space, first ? "pong" : "ping", 1, 0));
    shmsync_sem *in = registered(open_waiter(space, first ? "ping" : "pong", 0));

    for (uint64_t turn = first; turn < 2 * rounds; turn += 2) {
        if (turn)
            OK(shmsync_sem_wait_stream(in, stream));
        launch(KERNEL_take_turn, stream, (struct kernel_args){.data = data, .turn = turn});
        OK(shmsync_sem_signal_stream(out, stream));
        if (turn / 2 % 64 == 63)
            CU(cuStreamSynchronize(stream));
    }
    CU(cuStreamSynchronize(stream));
    OK(shmsync_sem_check_stream(in));
    CHECK_EQ(results[0], 0);
}

TEST(gpu_streams_of_two_processes_take_turns_with_a_checked_payload)
{
    pid_t pid;
    CHILD(pid)
        take_turns(1, 1000);
    take_turns(0, 1000);
    child_join(pid);
}

TEST(gpu_stream_is_released_by_a_death_and_can_go_on_after_a_renewal)
{
    pid_t victim = start_signaler("s", 1);
    gpu_start();
    shmsync_space *space = attach("waiter", 0);
    shmsync_sem *in = registered(open_waiter(space, "s", 0));
    shmsync_sem *satisfied = registered(open_waiter(space, "s", 0));

    OK(shmsync_sem_wait_stream(satisfied, stream));
    gate_hold(stream);
    OK(shmsync_sem_wait_value_stream(in, 2, stream));
    child_kill(victim);
    CHECK_EQ(shmsync_sem_wait_value(in, 2, FOREVER), SHMSYNC_EPEERDIED);
    FAILS(shmsync_sem_renew(in), SHMSYNC_EBUSY, "synchronise");
    gate_open();
    CU(cuStreamSynchronize(stream));

    CHECK_EQ(shmsync_sem_check_stream(in), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "victim", victim);
    OK(shmsync_sem_check_stream(satisfied));
    CHECK_EQ(shmsync_sem_wait_stream(satisfied, stream), SHMSYNC_EPEERDIED);

    shmsync_sem *later = registered(open_signaler(space, "later", 1, 0));
    CHECK_EQ(shmsync_sem_signal_stream(later, stream), SHMSYNC_EPEERDIED);
    OK(shmsync_sem_renew(in));
    OK(shmsync_sem_wait_stream(registered(in), stream));
    OK(shmsync_sem_signal_stream(later, stream));
    OK(shmsync_sem_signal(open_signaler(space, "s", 1, 0)));
    OK(shmsync_sem_wait(later, FOREVER));
    OK(shmsync_sem_check_stream(in));
}

/* Waits on `from` and signals `to`, five times, all queued at once. */
static void relay_five(const char *from, const char *to, int fault)
{
    gpu_start();
    shmsync_space *space = attach("stage", 0);
    shmsync_sem *in = registered(open_waiter(space, from, 0));
    shmsync_sem *out = registered(open_signaler(space, to, 1, 0));

    for (int i = 0; i < 5; i++) {
        OK(shmsync_sem_wait_stream(in, stream));
        OK(shmsync_sem_signal_stream(out, stream));
    }
    step_post();
    CU(cuStreamSynchronize(stream));
    CHECK_EQ(shmsync_sem_check_stream(in) < 0, fault != 0);
}

/* Feeds `count` signals to a pipeline of two GPU stages, and then ends the source. */
static void check_pipeline(uint64_t count, bool kill_source, int fault)
{
    shmsync_sem *end = open_waiter(attach("end", 0), "c", 0);
    pid_t stages[2];
    pid_t source;

    CHILD(stages[0])
        relay_five("a", "b", fault);
    CHILD(stages[1])
        relay_five("b", "c", fault);
    CHILD(source) {
        shmsync_sem *out = open_signaler(attach("source", 0), "a", 1, 0);
        step_await(2);
        OK(shmsync_sem_add(out, count));
        if (fault)
            step_await(3);
        if (kill_source)
            raise(SIGKILL);
    }
    OK(shmsync_sem_wait_value(end, count, FOREVER));
    step_post();
    children_join(stages, 2);
    child_reap(source);

    CHECK_EQ(value_of(end), count);
    if (fault) {
        CHECK_EQ(shmsync_sem_wait_value(end, count + 1, 0), fault);
        CHECK_FAULT(fault, "source", source);
    }
}

TEST(gpu_signals_of_a_released_stream_never_count_downstream)
{
    check_pipeline(2, true, SHMSYNC_EPEERDIED);
}

TEST(gpu_close_that_cuts_a_stream_off_is_an_error_downstream)
{
    check_pipeline(2, false, SHMSYNC_EABORTED);
}

TEST(gpu_death_after_the_last_signal_harms_nothing_downstream)
{
    check_pipeline(5, true, 0);
}

/* Each stream waits for the other, so releasing either would let the other pass for valid. */
static void wait_in_a_cycle(const char *from, const char *to, bool cancel)
{
    gpu_start();
    shmsync_space *space = attach(to, 0);
    shmsync_sem *in = registered(open_waiter(space, from, 0));
    shmsync_sem *out = registered(open_signaler(space, to, 1, 0));

    OK(shmsync_sem_wait_stream(in, stream));
    OK(shmsync_sem_signal_stream(out, stream));
    step_post();
    step_await(2);
    if (cancel)
        CHECK(shmsync_cancel(space) == 0 && shmsync_cancel_clear(space) == 0);
    CU(cuStreamSynchronize(stream));

    CHECK_EQ(shmsync_sem_check_stream(in), SHMSYNC_EABORTED);
    CHECK_FAULT(SHMSYNC_EABORTED, "canceller", 0);
    CHECK(value_of(in) == 0 && value_of(out) == 0);
}

TEST(gpu_cancel_releases_a_cycle_of_streams_and_validates_none)
{
    pid_t pid;
    CHILD(pid)
        wait_in_a_cycle("canceller", "other", false);
    wait_in_a_cycle("other", "canceller", true);
    child_join(pid);
}

static shmsync_sem *park(shmsync_space *space)
{
    shmsync_sem *in = registered(open_waiter(space, "s", 0));
    OK(shmsync_sem_wait_stream(in, stream));
    return in;
}

TEST(gpu_stream_is_released_by_an_abort)
{
    gpu_start();
    shmsync_sem *in = park(attach("a", 0));

    OK(shmsync_abort(attach("b", 0), "enough"));
    CU(cuStreamSynchronize(stream));
    FAILS(shmsync_sem_check_stream(in), SHMSYNC_EABORTED, "enough");
}

TEST(gpu_stream_is_released_by_a_close_or_a_detach_of_its_own)
{
    gpu_start();
    shmsync_space *other = attach("other", 0);

    for (int detach = 0; detach < 2; detach++) {
        shmsync_space *space = attach("a", 0);
        shmsync_sem *out = open_signaler(other, "s", 1, SHMSYNC_RENEW);
        shmsync_sem *in = park(space);

        CLOSE(detach ? (void *)space : (void *)in);
        CU(cuStreamSynchronize(stream));
        FAILS(shmsync_sem_signal(out), SHMSYNC_EABORTED, "was cancelled or was cut off");
        CLOSE(detach ? (void *)in : (void *)space);
    }
}

TEST(gpu_stream_is_released_after_a_death_while_no_daemon_ran)
{
    pid_t victim = start_signaler("s", 0);
    gpu_start();
    shmsync_sem *in = park(attach("a", 0));

    daemon_stop(SIGKILL);
    child_kill(victim);
    daemon_start();
    CU(cuStreamSynchronize(stream));
    CHECK_EQ(shmsync_sem_check_stream(in), SHMSYNC_EPEERDIED);
}

TEST(gpu_streams_are_released_when_the_regions_are_lost)
{
    pid_t stages[2];

    CHILD(stages[0])
        relay_five("a", "b", SHMSYNC_EABORTED);
    CHILD(stages[1])
        relay_five("b", "c", SHMSYNC_EABORTED);
    shmsync_sem *end = open_waiter(attach("end", 0), "c", 0);
    step_await(2);

    rig_regions("catalog", remove_region);
    daemon_restart();
    children_join(stages, 2);
    CHECK_EQ(shmsync_sem_wait(end, FOREVER), SHMSYNC_EABORTED);
    CHECK_EQ(value_of(end), 0);
}

/* The waiting stream reaches its wait only after a late store has erased the release. */
TEST(gpu_release_is_repeated_after_a_queued_store_erases_it)
{
    gpu_start();
    shmsync_space *space = attach("a", 0);
    shmsync_sem *out = registered(open_signaler(attach("b", 0), "s", 1, 0));
    shmsync_sem *in = registered(open_waiter(space, "s", 0));

    gate_hold(stream);
    OK(shmsync_sem_signal_stream(out, stream));
    OK(shmsync_sem_wait_value_stream(in, 5, stream));
    OK(shmsync_abort(space, NULL));
    gate_open();
    CU(cuStreamSynchronize(stream));
    CHECK_EQ(shmsync_sem_check_stream(in), SHMSYNC_EABORTED);
    CHECK_EQ(value_of(in), 0);
}

static void *open_gate_when_leaving(void *in)
{
    EVENTUALLY(shmsync_sem_poll(in) == SHMSYNC_ECLOSED);
    gate_open();
    return NULL;
}

TEST(gpu_close_and_detach_take_effect_after_the_queued_signals)
{
    gpu_start();
    shmsync_space *space = attach("signaler", 0);
    shmsync_sem *out = registered(open_signaler(space, "s", 1, 0));
    shmsync_sem *in = open_waiter(attach("waiter", 0), "s", 0);
    pthread_t thread;

    gate_hold(stream);
    OK(shmsync_sem_signal_stream(out, stream));
    FAILS(shmsync_sem_signal_stream(out, other_stream), SHMSYNC_EBUSY, "could go backwards");
    CLOSE(out);
    CHECK_EQ(shmsync_sem_wait(in, 20 * MILLISECOND), SHMSYNC_ETIMEDOUT);

    OK(pthread_create(&thread, NULL, open_gate_when_leaving, open_waiter(space, "other", 0)));
    CLOSE(space);
    OK(pthread_join(thread, NULL));
    OK(shmsync_sem_wait(in, FOREVER));
    CHECK_EQ(shmsync_sem_wait(in, FOREVER), SHMSYNC_ECLOSED);
}

TEST(gpu_ruined_context_breaks_what_it_signals_while_its_process_lives)
{
    shmsync_sem *in = open_waiter(attach("waiter", 0), "s", 0);
    pid_t pid;

    CHILD(pid) {
        gpu_start();
        shmsync_sem *out = registered(open_signaler(attach("crasher", 0), "s", 1, 0));
        OK(shmsync_sem_signal_stream(out, stream));
        gate_hold(stream);
        launch(KERNEL_crash, stream, (struct kernel_args){0});
        OK(shmsync_sem_signal_stream(out, stream));
        gate_open();
        child_park();
    }
    OK(shmsync_sem_wait(in, FOREVER));
    FAILS(shmsync_sem_wait(in, FOREVER), SHMSYNC_EABORTED, "its GPU work failed");
    CHECK_FAULT(SHMSYNC_EABORTED, "crasher", pid);
    child_kill(pid);
}

TEST(gpu_ruined_context_does_not_pass_for_a_clean_detach)
{
    shmsync_sem *in = open_waiter(attach("waiter", 0), "s", 0);
    pid_t pid;

    CHILD(pid) {
        gpu_start();
        shmsync_space *space = attach("crasher", 0);
        OK(shmsync_sem_signal_stream(registered(open_signaler(space, "s", 1, 0)), stream));
        launch(KERNEL_crash, stream, (struct kernel_args){0});
        CHECK(cuStreamSynchronize(stream) != CUDA_SUCCESS);
        CLOSE(space);
    }
    CHECK_EQ(shmsync_sem_wait_value(in, 2, FOREVER), SHMSYNC_EABORTED);
    child_join(pid);
}

TEST(gpu_buffer_that_a_released_stream_filled_is_not_published)
{
    pid_t victim = start_signaler("s", 0);
    gpu_start();
    shmsync_space *space = attach("a", 0);
    shmsync_buffer *buffer = open_gpu_buffer(space, "w", 0);
    void *data;

    CHECK(shmsync_buffer_begin(buffer, 0) > 0 && shmsync_buffer_allocate(buffer, 1, &data) == 0);
    park(space);
    CU(cuMemsetD8Async((uintptr_t)data, 1, 1, stream));
    child_kill(victim);
    CHECK_EQ(shmsync_buffer_publish(buffer, NULL, 0), SHMSYNC_EPEERDIED);
    OK(shmsync_buffer_fail(buffer));
}

TEST(gpu_misuse_of_streams_is_refused_and_queues_nothing)
{
    gpu_start();
    shmsync_space *space = attach("a", 0);
    shmsync_sem *shared = open_signaler(space, "shared", 2, 0);
    shmsync_sem *sem = open_signaler(space, "s", 1, 0);
    CUcontext context;
    CUgraph graph;

    CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    FAILS(shmsync_sem_wait_stream(registered(sem), stream), SHMSYNC_EINVAL, "a graph would replay");
    CHECK_EQ(shmsync_sem_signal_stream(sem, stream), SHMSYNC_EINVAL);
    CU(cuStreamEndCapture(stream, &graph));
    CU(cuGraphDestroy(graph));

    FAILS(shmsync_sem_signal_stream(registered(shared), stream), SHMSYNC_EINVAL, "1 signaler");
    FAILS(shmsync_sem_signal_stream(registered(open_waiter(space, "s", 0)), stream), SHMSYNC_EPERM,
          "only waits");
    CHECK_EQ(shmsync_sem_wait_value_stream(sem, UINT64_MAX, stream), SHMSYNC_ERANGE);

    CU(cuCtxGetCurrent(&context));
    CU(cuCtxSetCurrent(NULL));
    FAILS(shmsync_sem_signal_stream(sem, NULL), SHMSYNC_EGPU, "no current CUDA context");
    CU(cuCtxSetCurrent(context));

    OK(shmsync_sem_signal(sem));
    OK(shmsync_sem_wait_stream(sem, stream));
    CU(cuStreamSynchronize(stream));
}

TEST(gpu_cannot_be_used_in_a_child_forked_after_its_start)
{
    pid_t pid;

    gpu_start();
    shmsync_sem *sem = registered(open_signaler(attach("a", 0), "s", 1, 0));
    CHILD(pid) {
        CHECK_EQ(shmsync_sem_signal_stream(sem, stream), SHMSYNC_EFORKED);
        CLOSE(sem);
        FAILS(shmsync_sem_register(open_waiter(attach("child", 0), "s", 0)), SHMSYNC_ENOGPU,
              "fork first");
    }
    child_join(pid);
    OK(shmsync_sem_signal_stream(sem, stream));
    OK(shmsync_sem_wait(sem, FOREVER));
}

TEST(gpu_driver_failures_leave_a_semaphore_as_it_was)
{
    static const char *const setup[] = {"cuCtxGetId", "cuStreamCreate", "cuMemHostRegister",
                                        "cuMemHostGetDevicePointer"};
    if (!on_test_driver())
        test_skip("only the test driver fails on request");
    gpu_start();
    shmsync_sem *sem = open_signaler(attach("a", 0), "s", 1, 0);

    for (size_t i = 0; i < COUNT_OF(setup); i++) {
        fail_call(setup[i], CUDA_ERROR_NOT_SUPPORTED);
        FAILS(shmsync_sem_register(sem), SHMSYNC_EGPU, "CUDA error 801");
    }
    CHECK_TEXT(shmsync_last_error(), "lacks host memory registration");

    fail_call("cuStreamBatchMemOp", CUDA_ERROR_NOT_SUPPORTED);
    FAILS(shmsync_sem_wait_stream(registered(sem), stream), SHMSYNC_EGPU, "64-bit stream");
    OK(shmsync_sem_check_stream(sem));
    fail_call("cuStreamBatchMemOp", CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_EQ(shmsync_sem_signal_stream(sem, stream), SHMSYNC_ENOMEM);

    OK(shmsync_sem_signal_stream(sem, stream));
    CU(cuStreamSynchronize(stream));
    CHECK_EQ(value_of(sem), 1);
    OK(shmsync_sem_wait(sem, 0));
}

TEST(gpu_calls_fail_clearly_with_a_driver_but_no_gpu)
{
    setenv("CUDA_VISIBLE_DEVICES", "", true);
    FAILS(shmsync_gpu_probe(), SHMSYNC_ENOGPU, "finds no GPU");
}
