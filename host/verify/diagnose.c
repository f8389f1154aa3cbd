/* Every mistake is screened on a sample of the rows; those that pass are tried on all of them, the
 * closest first. What one leaves unexplained starts another search, with that mistake kept. */
#include "verify/diagnose.h"

#include "verify/cause.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_CONFIRMATIONS = 6,
    SMALLEST_TILE = 8
};

static const double screening_work_budget = 2e7;

/* A later mistake displaces an earlier one only when it fits this much better. */
static const double clearly_closer = 0.8;

typedef struct mistake {
    const cause *source;
    int variant;
} mistake;

typedef struct candidate {
    mistake parts[2];
    cause_kind kind; /* of the first */
    double fraction; /* on the sample; infinite once it is ruled out */
} candidate;

typedef struct candidate_list {
    candidate *items;
    size_t count;
} candidate_list;

/* A submission with the mistakes found so far, and its verdict. */
typedef struct stage {
    const submission *given;
    const verdict *found;
    int slot;
    bool first;
} stage;

static void add_candidate(candidate_list *list, mistake first, mistake second)
{
    list->items = reallocate(list->items, list->count + 1, sizeof *list->items);
    list->items[list->count++] = (candidate){.parts = {first, second}, .kind = first.source->kind};
}

static candidate_list list_singles(const stage *from, unsigned kinds)
{
    candidate_list list = {0};
    for (const cause *row = from->given->subject.operation->causes; row->apply; row++) {
        for (int variant = 0; (kinds >> row->kind & 1U) && variant < row->variant_count;
             variant++) {
            add_candidate(&list, (mistake){row, variant}, (mistake){0});
        }
    }
    return list;
}

static candidate_list list_pairs(const stage *from)
{
    candidate_list singles = list_singles(from, 1U << CAUSE_COMMON);
    candidate_list pairs = {0};
    for (size_t first = 0; first < singles.count; first++) {
        for (size_t second = first + 1; second < singles.count; second++) {
            if (singles.items[first].parts[0].source != singles.items[second].parts[0].source) {
                add_candidate(&pairs, singles.items[first].parts[0],
                              singles.items[second].parts[0]);
            }
        }
    }
    free(singles.items);
    return pairs;
}

static void suspicion_free(suspicion *idea)
{
    submission_free(&idea->changed);
    text_free(&idea->finding);
}

/* Whether the mistakes make the stage's result right. The caller frees both outputs. */
static bool try_candidate(const stage *from, const candidate *chosen, double work_budget,
                          suspicion *idea, verdict *found)
{
    *idea = (suspicion){.changed = submission_derive(from->given),
                        .slot = from->slot,
                        .evidence = &from->found->results[from->slot],
                        .first = from->first};
    *found = (verdict){0};
    for (const mistake *part = chosen->parts; part < chosen->parts + 2 && part->source; part++) {
        if (!part->source->apply(idea, part->variant)) {
            return false;
        }
        idea->first = false;
    }
    /* A precision that suits the output by luck must not win over one that suits the LSE too. */
    const operation *kind = from->given->subject.operation;
    unsigned companions = SLOT_TELLS_APART | (chosen->kind == CAUSE_PRECISION ? SLOT_LSE : 0);
    bool is_output = strcmp(kind->slots[from->slot].name, "out") == 0;
    uint32_t required = 1U << from->slot;
    for (int slot = 0; is_output && slot < kind->slot_count; slot++) {
        required |= kind->slots[slot].flags & companions ? 1U << slot : 0;
    }
    return judge_submission(&idea->changed, work_budget > 0 ? required : from->found->judged,
                            work_budget, found) &&
           !(found->wrong & required);
}

static void screen(const stage *from, candidate *chosen)
{
    suspicion idea;
    verdict found;
    bool fits = try_candidate(from, chosen, screening_work_budget, &idea, &found);
    /* Wider limits always fit better, so the narrowest that will do must win. */
    bool ranked = chosen->kind != CAUSE_PRECISION;
    chosen->fraction = fits ? ranked * found.results[from->slot].worst_fraction : INFINITY;
    verdict_free(&found);
    suspicion_free(&idea);
}

static candidate *closest(const candidate_list *list)
{
    candidate *best = NULL;
    for (size_t index = 0; index < list->count; index++) {
        if (list->items[index].fraction < (best ? best->fraction * clearly_closer : INFINITY)) {
            best = &list->items[index];
        }
    }
    return best;
}

/* Frees the list. On success the caller frees `idea` and `found`. */
static bool search(const stage *from, candidate_list list, finding *named, suspicion *idea,
                   verdict *found)
{
    for (size_t index = 0; index < list.count; index++) {
        screen(from, &list.items[index]);
    }
    candidate *best = closest(&list);
    for (int tries = 1; best && !try_candidate(from, best, 0, idea, found); tries++) {
        suspicion_free(idea);
        verdict_free(found);
        best->fraction = INFINITY;
        best = tries < MAX_CONFIRMATIONS ? closest(&list) : NULL;
    }
    bool confirmed = best != NULL;
    for (int part = 0; confirmed && part < 2 && best->parts[part].source; part++) {
        named->ids[part] = best->parts[part].source->id;
    }
    free(list.items);
    return confirmed;
}

static bool find_mistake(const stage *from, finding *named, suspicion *idea, verdict *found)
{
    /* Beside a right output, a constant factor is the likeliest fault, and the cheapest to try. */
    bool is_output = strcmp(from->given->subject.operation->slots[from->slot].name, "out") == 0;
    return (!is_output &&
            search(from, list_singles(from, 1U << CAUSE_FACTOR), named, idea, found)) ||
           search(from, list_singles(from, 1U << CAUSE_COMMON | 1U << CAUSE_RARE), named, idea,
                  found) ||
           (is_output &&
            (search(from, list_pairs(from), named, idea, found) ||
             search(from, list_singles(from, 1U << CAUSE_IMITATED), named, idea, found) ||
             search(from, list_singles(from, 1U << CAUSE_FACTOR), named, idea, found))) ||
           search(from, list_singles(from, 1U << CAUSE_PRECISION), named, idea, found);
}

/* Whether the errors fill the queries or keys from a tile's edge to the end. */
static bool describe_lost_tail(const stage *from, text *out)
{
    const problem *subject = &from->given->subject;
    const array *tensor = &subject->tensors[from->slot];
    for (int axis = 0; axis < tensor->rank; axis++) {
        const char *name = result_axis_name(subject, from->slot, axis);
        error_spread spread = verdict_spread(&from->found->results[from->slot], tensor, axis);
        bool is_sequence = subject->operation->name_axis
                               ? strcmp(name, "query") == 0 || strcmp(name, "key") == 0
                               : axis == tensor->rank - 2;
        if (is_sequence && spread.first > 0 && spread.first % SMALLEST_TILE == 0 &&
            spread.first + spread.count == tensor->sizes[axis] && spread.count <= spread.first) {
            text_add(out,
                     "the last tile is dropped or never written: all is right before %s %" PRId64,
                     subject->operation->name_axis ? name : "row", spread.first);
            return true;
        }
    }
    return false;
}

static bool read_pattern(const stage *from, finding *named)
{
    const result_verdict *result = &from->found->results[from->slot];
    text *out = &named->description;
    if (result->undefined_count > 0) {
        named->ids[0] = "inputs";
        text_add(
            out,
            "the inputs hold NaN or infinity where they are read, so there is no right answer");
    } else if (result->empty_count == result->wrong_count) {
        named->ids[0] = "empty-rows";
        text_add(out, "only what is fully masked is wrong: a row with no visible key, and an "
                      "unused key's gradient, must be 0");
    } else if (describe_lost_tail(from, out)) {
        named->ids[0] = "last-tile";
    } else if (result->nonfinite_count == result->wrong_count) {
        named->ids[0] = "not-finite";
        text_add(out, "every wrong element is NaN or infinite: an overflow, a read past a length, "
                      "or memory never written");
    }
    named->explained = 1U << from->slot;
    return named->ids[0] != NULL;
}

/* The other results that show the same pattern share the finding. */
static bool read_patterns(stage from, uint32_t slots, finding *named)
{
    if (!read_pattern(&from, named)) {
        return false;
    }
    for (from.slot++; from.slot < MAX_SLOTS; from.slot++) {
        finding other = {0};
        if ((slots >> from.slot & 1U) && read_pattern(&from, &other) &&
            strcmp(other.ids[0], named->ids[0]) == 0) {
            named->explained |= other.explained;
        }
        text_free(&other.description);
    }
    return true;
}

static int lowest_slot(uint32_t slots)
{
    int slot = 0;
    while (!(slots >> slot & 1U)) {
        slot++;
    }
    return slot;
}

diagnosis diagnose(const submission *given, const verdict *found)
{
    diagnosis result = {.unexplained = found->wrong};
    suspicion *ideas = allocate(MAX_FINDINGS, sizeof *ideas);
    verdict *verdicts = allocate(MAX_FINDINGS, sizeof *verdicts);
    stage from = {.given = given, .found = found, .first = true};
    bool options_suffice = true;
    while (result.unexplained && result.count < MAX_FINDINGS) {
        finding *named = &result.findings[result.count];
        suspicion *idea = &ideas[result.count];
        verdict *next = &verdicts[result.count];
        from.slot = lowest_slot(result.unexplained);
        if (!find_mistake(&from, named, idea, next)) {
            result.count += read_patterns(from, result.unexplained, named);
            result.unexplained &= named->ids[0] ? ~named->explained : UINT32_MAX;
            break;
        }
        named->reproduced = true;
        named->explained = result.unexplained & ~next->wrong;
        text_add(&named->description, "%s", text_string(&idea->finding));
        options_suffice &= !idea->beyond_options;
        if (options_suffice) {
            options_add_arguments(&named->with, given->subject.operation->options,
                                  &given->subject.options, &idea->changed.subject.options);
            options_add_dropped(&named->without, given->subject.operation->options,
                                &given->subject.options, &idea->changed.subject.options);
        }
        result.unexplained &= next->wrong;
        result.count++;
        from = (stage){.given = &idea->changed, .found = next};
    }
    for (int index = 0; index < MAX_FINDINGS; index++) {
        suspicion_free(&ideas[index]);
        verdict_free(&verdicts[index]);
    }
    free(ideas);
    free(verdicts);
    return result;
}

void diagnosis_free(diagnosis *result)
{
    for (int index = 0; index < result->count; index++) {
        text_free(&result->findings[index].description);
        text_free(&result->findings[index].with);
        text_free(&result->findings[index].without);
    }
}
