/* Ways to change an input. */
#include "fuzz/fuzz.h"

#include "support/random.h"

#include <cjson/cJSON.h>

#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size_bytes, size_t capacity_bytes);

enum {
    MAX_NODES = 2048
};

typedef struct node {
    cJSON *parent, *item;
} node;

typedef struct tree {
    fuzz_input *input;
    node nodes[MAX_NODES];
    size_t count;
} tree;

uint64_t fuzz_draw(fuzz_input *input, uint64_t count)
{
    return random_bits(input->seed, input->draws++) % count;
}

void fuzz_mutate_bytes(fuzz_input *input)
{
    input->size_bytes = LLVMFuzzerMutate(input->bytes, input->size_bytes, input->capacity_bytes);
}

bool fuzz_mutate_in_place(fuzz_input *input)
{
    if (input->size_bytes == 0) {
        return false;
    }
    size_t start = fuzz_draw(input, input->size_bytes);
    size_t room = input->size_bytes - start < 16 ? input->size_bytes - start : 16;
    fuzz_mutate_bytes(&(fuzz_input){input->bytes + start, room, room, 0, 0});
    return true;
}

/* ---- JSON, where a change to one byte seldom gets past the parser ---- */

static void gather(tree *whole, cJSON *parent)
{
    for (cJSON *item = parent->child; item && whole->count < MAX_NODES; item = item->next) {
        whole->nodes[whole->count++] = (node){parent, item};
        gather(whole, item);
    }
}

/* One of those types, if a few draws find it. */
static node draw_node(tree *whole, int types)
{
    node found = {0};
    for (int tries = 0; tries < 16 && !(found.item && (found.item->type & types)); tries++) {
        found = whole->nodes[fuzz_draw(whole->input, whole->count)];
    }
    return found;
}

static double draw_number(fuzz_input *input)
{
    static const double odd[] = {-1, -2, 0.5, 1e-300, 1e300, -1e300, 576, 577};
    switch (fuzz_draw(input, 4)) {
    case 0:
        return odd[fuzz_draw(input, COUNT_OF(odd))];
    case 1:
        return (double)(UINT64_C(1) << fuzz_draw(input, 64)) - (double)fuzz_draw(input, 2);
    case 2:
        return (double)(1 << fuzz_draw(input, 10));
    default:
        return (double)fuzz_draw(input, 6);
    }
}

static void put(node place, const char *key, cJSON *item)
{
    if (cJSON_IsObject(place.parent)) {
        cJSON_AddItemToObject(place.parent, key ? key : "", item);
    } else {
        cJSON_AddItemToArray(place.parent, item);
    }
}

static void drop(node place)
{
    cJSON_Delete(cJSON_DetachItemViaPointer(place.parent, place.item));
}

static void replace(node place, cJSON *item)
{
    put(place, place.item->string, item);
    drop(place);
}

static void change_number(tree *whole)
{
    cJSON_SetNumberHelper(draw_node(whole, cJSON_Number).item, draw_number(whole->input));
}

/* Sizes that had to agree still do. */
static void change_equal_numbers(tree *whole)
{
    double before = draw_node(whole, cJSON_Number).item->valuedouble;
    double after = draw_number(whole->input);
    for (size_t index = 0; index < whole->count; index++) {
        if (whole->nodes[index].item->valuedouble == before) {
            cJSON_SetNumberHelper(whole->nodes[index].item, after);
        }
    }
}

/* libFuzzer has seen what the reader compares words with. */
static void change_word(tree *whole)
{
    bool is_key = fuzz_draw(whole->input, 2);
    node place = draw_node(whole, is_key ? ~0 : cJSON_String);
    const char *before = is_key ? place.item->string : place.item->valuestring;
    char word[128];
    (void)snprintf(word, sizeof word, "%s", before ? before : "");
    word[LLVMFuzzerMutate((uint8_t *)word, strlen(word), sizeof word - 1)] = '\0';
    put(place, is_key ? word : place.item->string,
        is_key ? cJSON_Duplicate(place.item, true) : cJSON_CreateString(word));
    drop(place);
}

static void take_another_value(tree *whole)
{
    node place = draw_node(whole, ~0);
    int types = fuzz_draw(whole->input, 2) ? place.item->type : ~0;
    replace(place, cJSON_Duplicate(draw_node(whole, types).item, true));
}

static void copy_member(tree *whole)
{
    node source = draw_node(whole, ~0);
    put(fuzz_draw(whole->input, 2) ? source : draw_node(whole, ~0), source.item->string,
        cJSON_Duplicate(source.item, true));
}

static void drop_member(tree *whole)
{
    drop(draw_node(whole, ~0));
}

static void nest_value(tree *whole)
{
    node place = draw_node(whole, ~0);
    cJSON *inner = cJSON_Duplicate(place.item, true);
    bool in_objects = fuzz_draw(whole->input, 2);
    for (uint64_t depth = 1 + fuzz_draw(whole->input, 70); depth > 0; depth--) {
        cJSON *outer = in_objects ? cJSON_CreateObject() : cJSON_CreateArray();
        put((node){.parent = outer}, "a", inner);
        inner = outer;
    }
    replace(place, inner);
}

bool fuzz_mutate_json(fuzz_input *input)
{
    static void (*const changes[])(tree *) = {
        change_number,        change_number, change_number,      change_equal_numbers,
        change_equal_numbers, change_word,   take_another_value, copy_member,
        drop_member,          nest_value};
    tree whole = {.input = input};
    cJSON *root = cJSON_ParseWithLength((const char *)input->bytes, input->size_bytes);
    char *printed = NULL;
    if (root && root->child) {
        gather(&whole, root);
        changes[fuzz_draw(input, COUNT_OF(changes))](&whole);
        printed = cJSON_PrintUnformatted(root);
    }
    bool fits = printed && strlen(printed) <= input->capacity_bytes;
    if (fits) {
        input->size_bytes = strlen(printed);
        memcpy(input->bytes, printed, input->size_bytes);
    }
    cJSON_free(printed);
    cJSON_Delete(root);
    return fits;
}
