#include "support/crash.h"

#include "support/failure.h"

#include <windows.h>

static LONG WINAPI report(EXCEPTION_POINTERS *exception)
{
    (void)exception;
    DWORD written = 0;
    WriteFile(GetStdHandle(STD_ERROR_HANDLE), CRASH_MESSAGE, sizeof CRASH_MESSAGE - 1, &written,
              NULL);
    TerminateProcess(GetCurrentProcess(), EXIT_BROKE_DOWN);
    return EXCEPTION_EXECUTE_HANDLER;
}

void crash_report_from_now(void)
{
    SetUnhandledExceptionFilter(report);
}
