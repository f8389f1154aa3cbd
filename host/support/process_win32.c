#include "support/process.h"

#include "support/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

enum {
    PIPE_BYTES = 1 << 20,
    POLL_MS = 10,
    LONGEST_PATH = 32768
};

bool channel_write(const channel *end, const void *data, size_t size_bytes)
{
    DWORD written = 0;
    for (size_t done = 0; done < size_bytes; done += written) {
        DWORD piece = (DWORD)min(size_bytes - done, PIPE_BYTES);
        if (!WriteFile((HANDLE)end->out, (const char *)data + done, piece, &written, NULL)) {
            return false;
        }
    }
    return true;
}

/* An anonymous pipe cannot be waited for with a limit. */
ptrdiff_t channel_read(const channel *end, void *data, size_t capacity, int wait_ms)
{
    for (ULONGLONG start = GetTickCount64();; Sleep(POLL_MS)) {
        DWORD count = 0;
        if (!PeekNamedPipe((HANDLE)end->in, NULL, 0, NULL, &count, NULL)) {
            return -1;
        }
        if (count > 0) {
            DWORD wanted = (DWORD)min(count, capacity);
            return ReadFile((HANDLE)end->in, data, wanted, &count, NULL) ? (ptrdiff_t)count : -1;
        }
        if (GetTickCount64() - start >= (ULONGLONG)wait_ms) {
            return 0;
        }
    }
}

/* Its processes end when its last handle closes, as it does when this process ends. */
static HANDLE create_job(void)
{
    HANDLE job = CreateJobObjectW(NULL, NULL);
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits = {.BasicLimitInformation.LimitFlags =
                                                       JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE};
    (void)SetInformationJobObject(job, JobObjectExtendedLimitInformation, &limits, sizeof limits);
    return job;
}

/* Without a command, this executable's own line is passed on as it came. */
static bool spawn(PROCESS_INFORMATION *started, const char *command, HANDLE child_in,
                  HANDLE child_out)
{
    char handles[48];
    (void)snprintf(handles, sizeof handles, "%" PRIdPTR ",%" PRIdPTR, (intptr_t)child_in,
                   (intptr_t)child_out);
    STARTUPINFOW start = {.cb = sizeof start,
                          .dwFlags = STARTF_USESTDHANDLES,
                          .hStdInput = GetStdHandle(STD_INPUT_HANDLE),
                          .hStdOutput = GetStdHandle(STD_ERROR_HANDLE),
                          .hStdError = GetStdHandle(STD_ERROR_HANDLE)};
    static WCHAR path[LONGEST_PATH], line[LONGEST_PATH];
    (void)lstrcpynW(line, GetCommandLineW(), LONGEST_PATH);
    return (command ? MultiByteToWideChar(CP_UTF8, 0, command, -1, line, LONGEST_PATH) != 0
                    : GetModuleFileNameW(NULL, path, LONGEST_PATH) != 0) &&
           SetHandleInformation(child_in, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT) &&
           SetHandleInformation(child_out, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT) &&
           SetEnvironmentVariableA(CHANNEL_VARIABLE, handles) &&
           CreateProcessW(command ? NULL : path, line, NULL, NULL, TRUE, CREATE_SUSPENDED, NULL,
                          NULL, &start, started);
}

static void close_handle(HANDLE handle)
{
    if (handle) {
        CloseHandle(handle);
    }
}

static bool start_child(process *child, const char *command)
{
    HANDLE in = NULL, out = NULL, child_in = NULL, child_out = NULL;
    PROCESS_INFORMATION started = {0};
    bool runs = (CreatePipe(&in, &child_out, NULL, PIPE_BYTES) &&
                 CreatePipe(&child_in, &out, NULL, PIPE_BYTES) &&
                 spawn(&started, command, child_in, child_out)) ||
                FAIL("Windows error %lu", GetLastError());
    close_handle(child_in);
    close_handle(child_out);
    *child = (process){.link = {(intptr_t)in, (intptr_t)out},
                       .id = started.dwProcessId,
                       .handle = (intptr_t)started.hProcess};
    if (!runs) {
        process_close(child);
        return false;
    }
    child->job = (intptr_t)create_job();
    (void)AssignProcessToJobObject((HANDLE)child->job, started.hProcess);
    (void)ResumeThread(started.hThread);
    CloseHandle(started.hThread);
    return true;
}

bool process_start(process *child, char **arguments)
{
    (void)arguments;
    return start_child(child, NULL);
}

bool process_start_program(process *child, const char *const *arguments)
{
    text command = {0};
    for (; *arguments; arguments++) {
        text_add(&command, "\"%s\" ", *arguments);
    }
    bool started = start_child(child, text_string(&command));
    text_free(&command);
    return started;
}

bool process_has_ended(process *child)
{
    DWORD status = 0;
    if (!child->has_ended && WaitForSingleObject((HANDLE)child->handle, 0) == WAIT_OBJECT_0 &&
        GetExitCodeProcess((HANDLE)child->handle, &status)) {
        child->has_ended = true;
        child->status = status;
    }
    return child->has_ended;
}

void process_kill(process *child)
{
    (void)TerminateProcess((HANDLE)child->handle, EXIT_BROKE_DOWN);
}

bool process_describe_failure(const process *child, char *how, size_t capacity)
{
    uint32_t status = child->status;
    if (status >> 31) {
        (void)snprintf(how, capacity, "crashed with exception 0x%08" PRIX32 "%s", status,
                       status == EXCEPTION_ACCESS_VIOLATION ? " (access violation)" : "");
    } else {
        (void)snprintf(how, capacity, "exited with status %" PRIu32, status);
    }
    return status != 0;
}

void process_close(process *child)
{
    close_handle((HANDLE)child->link.in);
    close_handle((HANDLE)child->link.out);
    close_handle((HANDLE)child->handle);
    close_handle((HANDLE)child->job);
}

/* Without it a dialog or a debugger would wait for somebody. */
static LONG WINAPI end_with_exception(EXCEPTION_POINTERS *exception)
{
    TerminateProcess(GetCurrentProcess(), exception->ExceptionRecord->ExceptionCode);
    return EXCEPTION_EXECUTE_HANDLER;
}

bool process_find_parent(channel *end)
{
    const char *handles = getenv(CHANNEL_VARIABLE);
    char *rest = NULL;
    if (!handles) {
        return false;
    }
    end->in = (intptr_t)strtoll(handles, &rest, 10);
    end->out = (intptr_t)strtoll(rest + (*rest == ','), NULL, 10);
    (void)SetEnvironmentVariableA(CHANNEL_VARIABLE, NULL);
    (void)SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
    (void)SetUnhandledExceptionFilter(end_with_exception);
    /* The parent may hear of Ctrl-C later, and must not take it for a crash. */
    (void)SetConsoleCtrlHandler(NULL, TRUE);
    return SetHandleInformation((HANDLE)end->in, HANDLE_FLAG_INHERIT, 0) &&
           SetHandleInformation((HANDLE)end->out, HANDLE_FLAG_INHERIT, 0);
}

/* The parent's job does it. */
void process_follow_parent(const channel *end)
{
    (void)end;
}

uint32_t process_own_id(void)
{
    return GetCurrentProcessId();
}
