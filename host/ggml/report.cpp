#include "report.hpp"

#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>

namespace attnkit_ggml
{
namespace
{

/* A reason may hold a length, so there could be no end of them. */
constexpr size_t most_texts = 64;

constexpr const char *event_texts[] = {"served", "more submissions kept long calls short",
                                       "took the kernel for short calls",
                                       "had the mask of the call before"};

enum class Mode {
    off,
    on,
    verbose
};

struct Tally {
    std::atomic<uint64_t> events[std::size(event_texts)]{};
    std::mutex mutex;
    std::map<std::string, uint64_t> left;
    std::set<std::string> warned;
};

/* Never destroyed, because ggml closes its devices in static destructors. */
Tally &tally()
{
    static Tally *const instance = new Tally;
    return *instance;
}

/* Not through ggml's log, whose callback may belong to an interpreter that has gone by now. */
void print_tally()
{
    const std::lock_guard<std::mutex> guard(tally().mutex);
    uint64_t left = 0;
    for (const auto &reason : tally().left)
        left += reason.second;
    std::fprintf(stderr, "attnkit: served %" PRIu64 " calls, left %" PRIu64 "\n",
                 tally().events[size_t(Event::served)].load(), left);
    for (const auto &[reason, total] : tally().left)
        std::fprintf(stderr, "attnkit:   %" PRIu64 " left: %s\n", total, reason.c_str());
    for (size_t event = size_t(Event::served) + 1; event < std::size(event_texts); event++)
        if (const uint64_t total = tally().events[event])
            std::fprintf(stderr, "attnkit:   %" PRIu64 " %s\n", total, event_texts[event]);
}

Mode read_mode()
{
    const char *variable = std::getenv("GGML_ATTNKIT");
    const std::string value = variable ? variable : "";
    if (value == "0")
        return Mode::off;
    if (value == "verbose") {
        std::atexit(print_tally);
        return Mode::verbose;
    }
    if (!value.empty() && value != "1")
        warn_once("GGML_ATTNKIT is \"" + value + "\"; it must be 0, 1 or verbose, and counts as 1");
    return Mode::on;
}

Mode mode()
{
    static const Mode value = read_mode();
    return value;
}

} // namespace

void check(ak_status status)
{
    if (status == AK_ERROR_OUT_OF_MEMORY)
        throw LackOfMemory(ak_last_error());
    if (status != AK_OK)
        throw Refusal(ak_last_error());
}

bool is_enabled()
{
    return mode() != Mode::off;
}

void warn_once(const std::string &text)
{
    {
        const std::lock_guard<std::mutex> guard(tally().mutex);
        if (tally().warned.size() >= most_texts || !tally().warned.insert(text).second)
            return;
    }
    write_warning(text.c_str());
}

void inform(const char *text)
{
    if (mode() == Mode::verbose)
        std::fprintf(stderr, "attnkit: %s\n", text);
}

void forward_log(void *, ak_log_level level, const char *message)
try {
    if (level <= AK_LOG_WARNING)
        warn_once(message);
    else if (level == AK_LOG_INFO)
        inform(message);
} catch (const std::bad_alloc &) { /* must not pass through the library's C */
}

void count(Event event)
{
    tally().events[size_t(event)]++;
}

void count_left(const std::string &reason)
{
    warn_once("left to ggml: " + reason);
    const std::lock_guard<std::mutex> guard(tally().mutex);
    auto &left = tally().left;
    left[left.size() < most_texts || left.count(reason) ? reason : "other reasons"]++;
}

} // namespace attnkit_ggml
