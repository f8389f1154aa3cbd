/* A Python function, in an interpreter of its own that runs host/python/attnkit/_judge.
 *
 * Each message is a count of 8 bytes and that much JSON. The tensors' bytes follow it. */
#include "foreign/kernel.h"

#include "files/names.h"
#include "foreign/script.h"
#include "isolation/worker.h"
#include "ops/delta/delta.h"
#include "support/system.h"

#include <cjson/cJSON.h>

#include <stdlib.h>
#include <string.h>

enum {
    MAX_REPLY_BYTES = 1 << 20,
    MAX_CRASHES_IN_A_ROW = 40,
    EXIT_PATIENCE_MS = 3000
};

#ifdef _WIN32
#define USUAL_PYTHON "python"
#define OPEN_CHANNEL "import msvcrt;c=[msvcrt.open_osfhandle(n,0) for n in c]\n"
#else
#define USUAL_PYTHON "python3"
#define OPEN_CHANNEL ""
#endif

/* Reads the files from the channel, each after its name, and imports them as the package _judge. */
static const char bootstrap[] =
    "import os,sys\n"
    "c=[int(n) for n in os.environ.pop('" CHANNEL_VARIABLE "').split(',')]\n" OPEN_CHANNEL
    "i=open(c[0],'rb');o=open(c[-1],'wb',closefd=False)\n"
    "read=lambda:i.read(int.from_bytes(i.read(8),'little')).decode()\n"
    "for path in iter(read,''):\n"
    " name=('_judge.'+path[:-3]).replace('.__init__','')\n"
    " m=sys.modules[name]=type(os)(name);m.__package__='_judge'\n"
    " exec(compile(read(),name,'exec'),vars(m))\n"
    "m.main(i,o)";

static bool is_our_child(const kernel *theirs)
{
    return theirs->python.id != 0;
}

static void stop(kernel *theirs, char *how, size_t capacity)
{
    process *child = &theirs->python;
    theirs->is_loaded = false;
    if (!is_our_child(theirs)) {
        return;
    }
    for (int ms = 0; ms < 2 * EXIT_PATIENCE_MS && !process_has_ended(child); ms++) {
        if (ms == EXIT_PATIENCE_MS) {
            process_kill(child);
        }
        system_sleep_ms(1);
    }
    (void)process_describe_failure(child, how, capacity);
    process_close(child);
    *child = (process){0};
}

static answer note_crash(kernel *theirs)
{
    char how[128] = "has gone";
    stop(theirs, how, sizeof how);
    theirs->crashes_in_a_row++;
    failure_set("Python %s", how);
    return ANSWER_ERROR;
}

static bool send_block(const kernel *theirs, const char *bytes)
{
    uint64_t size_bytes = strlen(bytes);
    return channel_write(&theirs->python.link, &size_bytes, sizeof size_bytes) &&
           channel_write(&theirs->python.link, bytes, (size_t)size_bytes);
}

/* Frees the request. */
static bool send_request(const kernel *theirs, cJSON *request)
{
    char *json = cJSON_PrintUnformatted(request);
    bool sent = json && send_block(theirs, json);
    cJSON_free(json);
    cJSON_Delete(request);
    return sent;
}

static bool receive(kernel *theirs, void *data, size_t size_bytes)
{
    for (size_t done = 0; done < size_bytes;) {
        ptrdiff_t count =
            channel_read(&theirs->python.link, (char *)data + done, size_bytes - done, 1000);
        if (count < 0 ||
            (count == 0 && is_our_child(theirs) && process_has_ended(&theirs->python))) {
            return false;
        }
        done += (size_t)count;
    }
    return true;
}

static const char *text_at(const cJSON *reply, const char *key)
{
    const char *value = cJSON_GetStringValue(cJSON_GetObjectItem(reply, key));
    return value ? value : "";
}

static double number_at(const cJSON *reply, const char *key)
{
    const cJSON *value = cJSON_GetObjectItem(reply, key);
    return cJSON_IsNumber(value) ? value->valuedouble : cJSON_IsTrue(value);
}

/* The caller deletes `*reply` in any event. */
static answer await_reply(kernel *theirs, bool was_sent, cJSON **reply)
{
    uint64_t size_bytes = 0;
    if (was_sent && receive(theirs, &size_bytes, sizeof size_bytes) &&
        size_bytes < MAX_REPLY_BYTES) {
        char *json = allocate((size_t)size_bytes + 1, 1);
        *reply = receive(theirs, json, (size_t)size_bytes) ? cJSON_Parse(json) : NULL;
        free(json);
    }
    worker_note_status(AK_OK, "");
    if (!*reply) {
        return note_crash(theirs);
    }
    if (number_at(*reply, "leaving") != 0) {
        (void)note_crash(theirs);
    }
    failure_set("%s", text_at(*reply, "message"));
    return (answer)number_at(*reply, "answer");
}

static bool start(kernel *theirs)
{
    if (theirs->spec && strcmp(theirs->spec, "-") == 0) {
        theirs->python = (process){0}; /* attnkit.check_kernel serves it on standard input */
        return !system_is_terminal(stdin) || FAIL("only attnkit.check_kernel can serve it");
    }
    const char *chosen = getenv("ATTNKIT_PYTHON");
    const char *arguments[] = {chosen && *chosen ? chosen : USUAL_PYTHON, "-c", bootstrap, NULL};
    if (!process_start_program(&theirs->python, arguments)) {
        return FAIL("cannot start %s: %s; ATTNKIT_PYTHON names another Python", arguments[0],
                    failure_message());
    }
    /* If one of these fails, so does the request that follows. */
    for (const foreign_script *file = foreign_scripts; file->path; file++) {
        (void)send_block(theirs, file->path);
        (void)send_block(theirs, file->text);
    }
    (void)send_block(theirs, "");
    return true;
}

bool python_load(kernel *theirs)
{
    if (theirs->crashes_in_a_row >= MAX_CRASHES_IN_A_ROW) {
        return FAIL("not run, because Python crashed %d times in a row", MAX_CRASHES_IN_A_ROW);
    }
    if (!start(theirs)) {
        return false;
    }
    cJSON *request = cJSON_CreateObject();
    cJSON *reply = NULL;
    cJSON_AddStringToObject(request, "load", theirs->spec ? theirs->spec : "");
    cJSON_AddStringToObject(request, "tensors", theirs->tensors ? theirs->tensors : "");
    bool loaded = await_reply(theirs, send_request(theirs, request), &reply) == ANSWER_GIVEN;
    kernel_facts *facts = &theirs->facts;
    *facts = (kernel_facts){.kind = "python",
                            .layout = number_at(reply, "bshd") != 0 ? LAYOUT_BSHD : LAYOUT_BHSD,
                            .on_gpu = number_at(reply, "on_gpu") != 0,
                            .is_delta = number_at(reply, "delta") != 0};
    (void)snprintf(facts->name, sizeof facts->name, "%s", text_at(reply, "name"));
    (void)snprintf(facts->device, sizeof facts->device, "%s", text_at(reply, "device"));
    (void)snprintf(facts->convention, sizeof facts->convention, "%s", text_at(reply, "convention"));
    if (!loaded && is_our_child(theirs)) {
        python_unload(theirs);
    }
    cJSON_Delete(reply);
    return loaded;
}

void python_unload(kernel *theirs)
{
    char how[128];
    (void)send_block(theirs, "{}");
    stop(theirs, how, sizeof how);
}

static bool is_sent(const problem *subject, int slot)
{
    return problem_has(subject, slot) && !problem_has_output(subject, slot);
}

static void add_integers(cJSON *object, const char *key, const int64_t *values, int count)
{
    cJSON *list = cJSON_AddArrayToObject(object, key);
    for (int index = 0; index < count; index++) {
        cJSON_AddItemToArray(list, cJSON_CreateNumber((double)values[index]));
    }
}

static void add_attention_options(cJSON *request, const problem *subject)
{
    ak_kernel_call call = kernel_describe(subject);
    cJSON_AddBoolToObject(request, "causal", (call.features & AK_KERNEL_CAUSAL) != 0);
    cJSON_AddNumberToObject(request, "offset", (double)call.offset);
    add_integers(request, "window", (int64_t[]){call.window_left, call.window_right}, 2);
    cJSON_AddNumberToObject(request, "softcap", call.softcap);
}

static bool send_problem(const kernel *theirs, const problem *subject, contestant who,
                         guard_kind guard)
{
    cJSON *request = cJSON_CreateObject();
    cJSON_AddNumberToObject(request, "run", who);
    cJSON_AddNumberToObject(request, "guard", guard);
    if (subject->operation == &delta_rule_operation) {
        cJSON_AddBoolToObject(request, "normalize", subject->options.own[DELTA_RULE_NORMALIZE].set);
    } else {
        add_attention_options(request, subject);
    }
    if (subject->options.scale.set) {
        cJSON_AddNumberToObject(request, "scale", subject->options.scale.real);
    }
    cJSON *tensors = cJSON_AddObjectToObject(request, "tensors");
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        const array *tensor = &subject->tensors[slot];
        if (is_sent(subject, slot)) {
            cJSON *about = cJSON_AddObjectToObject(tensors, subject->operation->slots[slot].name);
            cJSON_AddStringToObject(about, "dtype", element_type_of(tensor->dtype)->name);
            cJSON_AddNumberToObject(about, "bytes", (double)tensor->size_bytes);
            add_integers(about, "sizes", tensor->sizes, tensor->rank);
            add_integers(about, "strides", tensor->strides, tensor->rank);
        }
    }
    bool sent = send_request(theirs, request);
    for (int slot = 0; sent && slot < MAX_SLOTS; slot++) {
        const array *tensor = &subject->tensors[slot];
        sent = !is_sent(subject, slot) ||
               channel_write(&theirs->python.link, tensor->data, tensor->size_bytes);
    }
    return sent;
}

/* Results come as dense f32, and stay f32 unless the kernel gave them in the inputs' type. */
static bool receive_result(kernel *theirs, array model, bool is_wide, array *result)
{
    array dense = {0};
    if (is_wide) {
        model.size_bytes = model.size_bytes / (size_t)element_bytes(model.dtype, 1) * sizeof(float);
        model.dtype = AK_F32;
    }
    bool received = array_define(&dense, AK_F32, model.rank, model.sizes, 0) &&
                    array_allocate(&dense) && receive(theirs, dense.data, dense.size_bytes) &&
                    array_copy_as(&dense, &model, result);
    array_free(&dense);
    return received;
}

answer python_run(kernel *theirs, const problem *subject, contestant who, guard_kind guard,
                  array *results)
{
    cJSON *reply = NULL;
    answer given = await_reply(theirs, send_problem(theirs, subject, who, guard), &reply);
    const cJSON *name = NULL;
    cJSON_ArrayForEach(name, cJSON_GetObjectItem(reply, "results"))
    {
        int slot = slot_for_name(subject->operation, name->valuestring, true);
        if (!receive_result(theirs, subject->tensors[slot], number_at(reply, "wide") != 0,
                            &results[slot])) {
            given = note_crash(theirs);
            break;
        }
    }
    theirs->crashes_in_a_row *= theirs->is_loaded ? 0 : 1;
    theirs->peak_bytes = (uint64_t)number_at(reply, "peak_bytes");
    cJSON_Delete(reply);
    return given;
}

answer python_time(kernel *theirs, contestant who, size_t call_count, double *seconds)
{
    if (!theirs->is_loaded) {
        failure_set("Python has crashed");
        return ANSWER_ERROR;
    }
    cJSON *request = cJSON_CreateObject();
    cJSON *reply = NULL;
    cJSON_AddNumberToObject(request, "time", who);
    cJSON_AddNumberToObject(request, "calls", (double)call_count);
    answer given = await_reply(theirs, send_request(theirs, request), &reply);
    *seconds = number_at(reply, "seconds");
    theirs->peak_bytes = (uint64_t)number_at(reply, "peak_bytes");
    cJSON_Delete(reply);
    return given;
}
