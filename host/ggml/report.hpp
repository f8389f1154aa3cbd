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

/* Throws the library's message as a Refusal. */
void check(ak_status status);

bool is_enabled();

/* Goes to ggml's log, the first time that this text is given. */
void warn_once(const std::string &text);

/* Goes to standard error, with GGML_ATTNKIT=verbose. */
void inform(const char *text);

/* An ak_log_callback. */
void forward_log(void *user, ak_log_level level, const char *message);

void count_served();
void count_slice();
void count_left(const std::string &reason);

/* ggml's log is not in its public header, so the hooks define this. */
void write_warning(const char *text);

} // namespace attnkit_ggml
