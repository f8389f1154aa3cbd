/* What GGML_ATTNKIT asks for, and what the user is told. */
#pragma once

#include <attnkit/attnkit.h>

#include <stdexcept>
#include <string>

namespace attnkit_ggml
{

/* Why a node is left to ggml. */
struct Refusal : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/* One that may pass. */
struct LackOfMemory : Refusal {
    using Refusal::Refusal;
};

/* Throws the library's message as a Refusal. */
void check(ak_status status);

bool is_enabled();

/* Goes to ggml's log, the first time that this text is given. */
void warn_once(const std::string &text);

/* Goes to standard error, with GGML_ATTNKIT=verbose. */
void inform(const char *text);

/* An ak_log_callback. */
void forward_log(void *user, ak_log_level level, const char *message);

/* What is counted for GGML_ATTNKIT=verbose. */
enum class Event {
    served,
    slice,
    short_call,
    same_mask
};

void count(Event event);
void count_left(const std::string &reason);

/* ggml's log is not in its public header, so the hooks define this. */
void write_warning(const char *text);

} // namespace attnkit_ggml
