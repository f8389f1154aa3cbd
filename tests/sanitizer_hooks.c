/* Linked into every program of a sanitized build, so that LeakSanitizer reports only our leaks. */

/* The Vulkan loader unloads drivers, and what their globals held would then look leaked. */
int dlclose(void *library)
{
    (void)library;
    return 0;
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
const char *__lsan_default_suppressions(void)
{
    return "leak:libLLVM\nleak:libclang-cpp\nleak:libpocl\n";
}

const char *__lsan_default_options(void)
{
    return "print_suppressions=0";
}

/* ASan guesses where a loaded library's thread-local storage is, and crashes on a wrong guess. */
const char *__asan_default_options(void)
{
    return "intercept_tls_get_addr=0";
}
/* NOLINTEND(bugprone-reserved-identifier) */
