#include "isolation/ledger.h"

#include "support/random.h"
#include "support/text.h"

#include <stdlib.h>
#include <string.h>

static ledger_entry *find(const ledger *book, uint64_t key)
{
    for (size_t index = 0; index < book->count; index++) {
        if (book->entries[index].key == key) {
            return &book->entries[index];
        }
    }
    return NULL;
}

/* Valid until the next is added. */
static ledger_entry *find_or_add(ledger *book, uint64_t key, ledger_mark mark)
{
    ledger_entry *entry = find(book, key);
    if (!entry) {
        book->entries = reallocate(book->entries, book->count + 1, sizeof *book->entries);
        entry = &book->entries[book->count++];
        *entry = (ledger_entry){.key = key, .mark = mark};
    }
    return entry;
}

static void set(ledger_entry *entry, ledger_mark mark, const void *contents, size_t size_bytes)
{
    entry->mark = mark;
    packet_free(&entry->contents);
    packet_add(&entry->contents, contents, size_bytes);
}

static uint64_t key_of_name(const char *name)
{
    return random_key_of_name(0, name);
}

static uint64_t key_of_device(const task *which)
{
    return random_key_of_name(1, which->device);
}

static uint64_t key_of_kind(const task *which)
{
    return random_key_of_name(random_key_of_name(2, which->device), which->kind);
}

const ledger_entry *ledger_find(const ledger *book, const char *name)
{
    return find(book, key_of_name(name));
}

const char *ledger_reason(const ledger_entry *entry)
{
    return (const char *)entry->contents.bytes;
}

const char *ledger_why_given_up(const ledger *book, const task *which)
{
    const uint64_t keys[] = {key_of_kind(which), key_of_device(which)};
    for (size_t index = 0; index < COUNT_OF(keys); index++) {
        const ledger_entry *group = find(book, keys[index]);
        if (group && group->mark == MARK_GIVEN_UP) {
            return ledger_reason(group);
        }
    }
    return NULL;
}

bool ledger_wants_alone(const ledger *book, const task *which)
{
    const ledger_entry *entry = ledger_find(book, which->name);
    return book->shared_losses >= MAX_SHARED_LOSSES || (entry && entry->mark == MARK_SUSPECT);
}

void ledger_add_result(ledger *book, const task *which, const void *result, size_t size_bytes)
{
    set(find_or_add(book, key_of_name(which->name), MARK_DONE), MARK_DONE, result, size_bytes);
    const uint64_t keys[] = {key_of_kind(which), key_of_device(which)};
    for (size_t index = 0; index < COUNT_OF(keys); index++) {
        ledger_entry *group = find(book, keys[index]);
        if (group) {
            group->losses_in_a_row = 0;
        }
    }
}

void ledger_add_incident(ledger *book, const char *reason)
{
    size_t size_bytes = strlen(reason) + 1;
    book->incidents =
        (char **)reallocate((void *)book->incidents, book->incident_count + 1, sizeof(char *));
    book->incidents[book->incident_count++] = memcpy(allocate(size_bytes, 1), reason, size_bytes);
}

static void count_loss(ledger *book, uint64_t key, const char *subject, unsigned most_in_a_row,
                       unsigned most, const char *reason)
{
    ledger_entry *group = find_or_add(book, key, MARK_COUNTING);
    group->loss_count++;
    bool in_a_row = ++group->losses_in_a_row >= most_in_a_row;
    if (in_a_row || group->loss_count >= most) {
        text why = {0};
        text_add(&why, "%s was given up after %u failures%s; the last: %s", subject,
                 in_a_row ? most_in_a_row : most, in_a_row ? " in a row" : "", reason);
        set(group, MARK_GIVEN_UP, why.bytes, why.length + 1);
        text_free(&why);
    }
}

static void lose_task(ledger *book, const task *which, const text *reason)
{
    ledger_entry *entry = find_or_add(book, key_of_name(which->name), MARK_DONE);
    if (entry->mark == MARK_SUSPECT) {
        free(book->incidents[entry->incident]);
        book->incidents[entry->incident] = NULL;
    }
    /* A lost task that is entered again must not keep workers coming for ever. */
    book->stray_losses += entry->mark == MARK_LOST;
    set(entry, MARK_LOST, reason->bytes, reason->length + 1);
    if (!(which->flags & TASK_OF_CASE)) {
        ledger_add_incident(book, reason->bytes);
    }
    if (which->kind[0]) {
        count_loss(book, key_of_kind(which), which->kind, MAX_KIND_LOSSES_IN_A_ROW, MAX_KIND_LOSSES,
                   reason->bytes);
    }
    if (which->device[0]) {
        count_loss(book, key_of_device(which), which->device, MAX_DEVICE_LOSSES_IN_A_ROW,
                   UINT32_MAX, reason->bytes);
    }
}

static void suspect_tasks(ledger *book, const task *under_way, size_t count)
{
    book->shared_losses++;
    for (const task *which = under_way; which < under_way + count; which++) {
        ledger_entry *entry = find_or_add(book, key_of_name(which->name), MARK_SUSPECT);
        entry->incident = book->incident_count;
    }
}

void ledger_add_loss(ledger *book, const char *how, const task *under_way, size_t count)
{
    text reason = {0};
    text_add(&reason, "%s%s", how, count ? "" : " between two pieces of work");
    for (size_t index = 0; index < count; index++) {
        text_add(&reason, "%s %s", index ? ", or" : " while", under_way[index].name);
    }
    if (count == 1) {
        lose_task(book, under_way, &reason);
    } else {
        if (count > 1) {
            suspect_tasks(book, under_way, count);
            text_add(&reason, "; no one of them was found to be the cause");
        }
        book->stray_losses += count == 0;
        ledger_add_incident(book, reason.bytes);
    }
    text_free(&reason);
}

bool ledger_has_hope(const ledger *book)
{
    return book->stray_losses < MAX_STRAY_LOSSES;
}

void ledger_pack(const ledger *book, packet *out)
{
    packet_add(out, &book->worked_seconds, sizeof book->worked_seconds);
    packet_add_count(out, book->shared_losses);
    packet_add_count(out, book->count);
    for (size_t index = 0; index < book->count; index++) {
        const ledger_entry *entry = &book->entries[index];
        packet_add_count(out, entry->key);
        packet_add_count(out, entry->mark);
        packet_add_block(out, entry->contents.bytes, entry->contents.size_bytes);
    }
}

void ledger_unpack(ledger *book, packet_reader *in)
{
    packet_take(in, &book->worked_seconds, sizeof book->worked_seconds);
    book->shared_losses = (unsigned)packet_take_count(in);
    book->count = (size_t)packet_take_count(in);
    book->entries = allocate(book->count, sizeof *book->entries);
    for (ledger_entry *entry = book->entries; entry < book->entries + book->count; entry++) {
        entry->key = packet_take_count(in);
        ledger_mark mark = (ledger_mark)packet_take_count(in);
        packet_reader contents = packet_take_block(in);
        set(entry, mark, contents.next, contents.left_bytes);
    }
}

void ledger_free(ledger *book)
{
    for (size_t index = 0; index < book->count; index++) {
        packet_free(&book->entries[index].contents);
    }
    for (size_t index = 0; index < book->incident_count; index++) {
        free(book->incidents[index]);
    }
    free(book->entries);
    free((void *)book->incidents);
    *book = (ledger){0};
}
