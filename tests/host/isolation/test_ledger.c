/* Who is blamed when a worker ends, and when work is given up. */
#include "isolation/message.h"
#include "isolation/shift.h"
#include "support/expect.h"

static task run_of(const char *device, const char *kind, int number)
{
    return task_named(TASK_OF_CASE, device, kind, "running %s %d", kind, number);
}

static void lose(ledger *book, const char *device, const char *kind, int number)
{
    task which = run_of(device, kind, number);
    ledger_add_loss(book, "crashed", &which, 1);
}

static void pass(ledger *book, const char *device, const char *kind, int number)
{
    task which = run_of(device, kind, number);
    ledger_add_result(book, &which, &number, sizeof number);
}

static const char *why_given_up(const ledger *book, const char *device, const char *kind)
{
    task which = run_of(device, kind, -1);
    return ledger_why_given_up(book, &which);
}

static void a_shared_loss_blames_only_the_task_that_fails_alone(void **state)
{
    (void)state;
    ledger book = {0};
    const task tasks[] = {run_of("a", "x", 0), run_of("a", "x", 1), run_of("a", "x", 2)};
    ledger_add_loss(&book, "crashed", tasks, 2);
    assert_true(ledger_wants_alone(&book, &tasks[0]) && ledger_wants_alone(&book, &tasks[1]));
    assert_false(ledger_wants_alone(&book, &tasks[2]));
    expect_text(book.incidents[0], "crashed while running x 0 on a, or running x 1 on a");
    pass(&book, "a", "x", 0);
    lose(&book, "a", "x", 1);
    assert_int_equal(ledger_find(&book, tasks[0].name)->mark, MARK_DONE);
    assert_string_equal(ledger_reason(ledger_find(&book, tasks[1].name)),
                        "crashed while running x 1 on a");
    assert_int_equal(book.incident_count, 1);
    assert_null(book.incidents[0]);
    ledger_free(&book);
}

static void after_a_few_shared_losses_everything_runs_alone(void **state)
{
    (void)state;
    ledger book = {0};
    const task other = run_of("b", "y", 0);
    for (int turn = 0; turn < MAX_SHARED_LOSSES; turn++) {
        assert_false(ledger_wants_alone(&book, &other));
        const task tasks[] = {run_of("a", "x", 2 * turn), run_of("a", "x", 2 * turn + 1)};
        ledger_add_loss(&book, "crashed", tasks, 2);
    }
    assert_true(ledger_wants_alone(&book, &other));
    ledger_free(&book);
}

static void a_kind_is_given_up_and_its_neighbours_are_not(void **state)
{
    (void)state;
    ledger book = {0};
    for (int turn = 0; turn < 3; turn++) {
        assert_null(why_given_up(&book, "a", "x"));
        lose(&book, "a", "x", turn);
        pass(&book, "a", "y", turn);
    }
    expect_text(why_given_up(&book, "a", "x"), "x was given up after 3 failures in a row");
    for (int turn = 0; turn < 8; turn++) {
        assert_null(why_given_up(&book, "b", "x"));
        pass(&book, "b", "x", 100 + turn);
        lose(&book, "b", "x", turn);
    }
    expect_text(why_given_up(&book, "b", "x"), "after 8 failures; the last: crashed");
    assert_null(why_given_up(&book, "a", "y"));
    ledger_free(&book);
}

static void a_device_is_given_up_after_five_in_a_row(void **state)
{
    (void)state;
    ledger book = {0};
    for (int turn = 0; turn < 5; turn++) {
        assert_null(why_given_up(&book, "a", "new"));
        lose(&book, "a", (const char *[]){"x", "y", "z"}[turn % 3], turn);
        pass(&book, "b", "x", turn);
    }
    expect_text(why_given_up(&book, "a", "new"), "a was given up after 5 failures in a row");
    assert_null(why_given_up(&book, "b", "x"));
    ledger_free(&book);
}

static void losses_that_teach_nothing_end_the_run(void **state)
{
    (void)state;
    ledger book = {0};
    lose(&book, "a", "x", 0);
    lose(&book, "a", "x", 0);
    ledger_add_loss(&book, "crashed", NULL, 0);
    assert_true(ledger_has_hope(&book));
    ledger_add_loss(&book, "crashed", NULL, 0);
    assert_false(ledger_has_hope(&book));
    ledger_free(&book);
}

/* A byte at a time, since a channel may cut a message anywhere. Frees the body. */
static void deliver(shift *worker, message_type type, uint64_t thread, packet *body)
{
    packet message = {0};
    packet_add_count(&message, 2 * sizeof(uint64_t) + body->size_bytes);
    packet_add_count(&message, type);
    packet_add_count(&message, thread);
    packet_add(&message, body->bytes, body->size_bytes);
    for (size_t index = 0; index < message.size_bytes; index++) {
        shift_read(worker, &message.bytes[index], 1);
    }
    packet_free(&message);
    packet_free(body);
}

static void move(shift *worker, uint64_t thread, const task *which)
{
    packet body = {0};
    packet_add(&body, which, which ? sizeof *which : 0);
    deliver(worker, MESSAGE_PLACE, thread, &body);
}

static void a_lost_device_does_not_blame_work_on_another(void **state)
{
    (void)state;
    ledger book = {0};
    shift worker = {.book = &book};
    const task tasks[] = {run_of("a", "x", 0), run_of("b", "x", 1), run_of("b", "x", 2)};
    for (uint64_t thread = 0; thread < COUNT_OF(tasks); thread++) {
        move(&worker, thread, &tasks[thread]);
    }
    move(&worker, 1, NULL);
    packet how = {0};
    packet_add_string(&how, "timeout");
    deliver(&worker, MESSAGE_DEVICE_FAILED, 2, &how);
    shift_blame(&worker);
    assert_null(ledger_find(&book, tasks[0].name));
    assert_null(ledger_find(&book, tasks[1].name));
    assert_string_equal(ledger_reason(ledger_find(&book, tasks[2].name)),
                        "timeout while running x 2 on b");
    shift_free(&worker);
    ledger_free(&book);
}

static void only_work_on_the_host_has_no_time_limit(void **state)
{
    (void)state;
    shift worker = {0};
    const task reference = task_named(TASK_ON_HOST, NULL, NULL, "computing");
    const task running = run_of("a", "x", 0);
    assert_false(shift_is_on_host(&worker));
    move(&worker, 7, &reference);
    assert_true(shift_is_on_host(&worker));
    move(&worker, 7, &running);
    assert_false(shift_is_on_host(&worker));
    shift_free(&worker);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shared_loss_blames_only_the_task_that_fails_alone),
        cmocka_unit_test(after_a_few_shared_losses_everything_runs_alone),
        cmocka_unit_test(a_kind_is_given_up_and_its_neighbours_are_not),
        cmocka_unit_test(a_device_is_given_up_after_five_in_a_row),
        cmocka_unit_test(losses_that_teach_nothing_end_the_run),
        cmocka_unit_test(a_lost_device_does_not_blame_work_on_another),
        cmocka_unit_test(only_work_on_the_host_has_no_time_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
