#include "cli/devices_copy.h"

#include "isolation/worker.h"
#include "support/leftovers.h"
#include "support/system.h"

/* More than the library takes, which then names its limit. */
static const size_t most_bytes = (size_t)32 << 20;

static task task_of_copying(void)
{
    return task_named(0, NULL, NULL, "reading --devices");
}

static void remove_folder(void *folder)
{
    leftovers_remove_folder(folder);
}

static bool write_copy(devices_copy *copy, const packet *contents)
{
    interrupt_hold();
    bool is_made = system_make_temporary_directory(copy->folder, sizeof copy->folder);
    if (is_made) {
        copy->removal = (undo){.run = remove_folder, .user = copy->folder};
        interrupt_push(&copy->removal);
        text_add(&copy->path, "%s/piped-devices.json", copy->folder);
    }
    interrupt_release();
    return is_made && system_write_file(copy->path.bytes,
                                        &(byte_span){contents->bytes, contents->size_bytes}, 1);
}

bool devices_copy_make(devices_copy *copy, const char **path)
{
    if (worker_is_this_process()) {
        task copying = task_of_copying();
        packet_reader in;
        if (task_recall_packet(&copying, &in) == TASK_DONE) {
            *path = packet_take_string(&in);
        }
        return true;
    }
    FILE *pipe = *path ? system_open_pipe(*path) : NULL;
    if (!pipe) {
        return true;
    }
    packet contents = {0};
    while (!feof(pipe) && !ferror(pipe) && contents.size_bytes < most_bytes) {
        char bytes[4096];
        packet_add(&contents, bytes, fread(bytes, 1, sizeof bytes, pipe));
    }
    bool copied = (!ferror(pipe) || FAIL("cannot read %s", *path)) && write_copy(copy, &contents);
    (void)fclose(pipe);
    packet_free(&contents);
    *path = copy->path.bytes;
    return copied;
}

void devices_copy_remove(devices_copy *copy)
{
    if (copy->path.bytes) {
        remove_folder(copy->folder);
        interrupt_pop(&copy->removal);
    }
    text_free(&copy->path);
}

void devices_copy_share(ledger *book, const char *path)
{
    task copying = task_of_copying();
    packet out = {0};
    packet_add_string(&out, path);
    ledger_add_result(book, &copying, out.bytes, out.size_bytes);
    packet_free(&out);
}
