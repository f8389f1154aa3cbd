#include "support/interrupt.h"

#include <windows.h>

/* Windows calls it on a thread of its own. */
static BOOL WINAPI end_process(DWORD event)
{
    (void)event;
    interrupt_announce();
    interrupt_undo_all();
    return TerminateProcess(GetCurrentProcess(), STATUS_CONTROL_C_EXIT);
}

void interrupt_catch(void)
{
    (void)SetConsoleCtrlHandler(end_process, TRUE);
}
