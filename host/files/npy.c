#include "files/npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAGIC_BYTES = 6,
    VERSION_END = 8,
    WORD_BYTES = 32,
    MAX_TEXT_LENGTH = 1 << 28,
    DATA_ALIGNMENT = 64
};

static const char magic[] = "\x93NUMPY";

static const struct {
    const char *code, *name;
} types[] = {
    {"f2", "float16"}, {"f4", "float32"}, {"f8", "float64"}, {"i1", "int8"},   {"i2", "int16"},
    {"i4", "int32"},   {"i8", "int64"},   {"u1", "uint8"},   {"u2", "uint16"}, {"u4", "uint32"},
    {"u8", "uint64"},  {"b1", "bool"},    {"V2", "void16"},
};

typedef struct cursor {
    const uint8_t *at, *end;
} cursor;

/* The next character that is not a space, or 0 at the end. */
static int peek(cursor *from)
{
    while (from->at < from->end && isspace(*from->at)) {
        from->at++;
    }
    return from->at < from->end ? *from->at : 0;
}

static bool take(cursor *from, const char *word)
{
    size_t length = strlen(word);
    if (!peek(from) || (size_t)(from->end - from->at) < length ||
        memcmp(from->at, word, length) != 0) {
        return false;
    }
    from->at += length;
    return true;
}

static bool take_string(cursor *from, char word[WORD_BYTES])
{
    int quote = peek(from);
    if (!take(from, "'") && !take(from, "\"")) {
        return false;
    }
    const uint8_t *close = memchr(from->at, quote, (size_t)(from->end - from->at));
    if (!close || close - from->at >= WORD_BYTES) {
        return false;
    }
    memset(word, 0, WORD_BYTES);
    memcpy(word, from->at, (size_t)(close - from->at));
    from->at = close + 1;
    return true;
}

/* Dumps often hold a string, such as layout="bhsd". It is measured so that it can be passed over.
 */
static bool read_text_type(const char *code, npy_header *header)
{
    if ((code[0] != 'U' && code[0] != 'S') || !isdigit((unsigned char)code[1])) {
        return false;
    }
    char *end = NULL;
    long length = strtol(code + 1, &end, 10);
    if (*end || length > MAX_TEXT_LENGTH) {
        return false;
    }
    header->type_name = "text";
    header->kind = 'U';
    header->element_bytes = (int)length * (code[0] == 'U' ? 4 : 1);
    return true;
}

static bool read_type(cursor *from, npy_header *header)
{
    char descr[WORD_BYTES];
    if (!take_string(from, descr)) {
        return FAIL("its elements are records or have no type; save a plain array of numbers");
    }
    const char *code = descr + (descr[0] && strchr("<>|=", descr[0]));
    if (code[0] == 'O') {
        return FAIL("it holds pickled Python objects, which are never loaded; save plain numbers");
    }
    for (size_t index = 0; index < COUNT_OF(types); index++) {
        if (strcmp(types[index].code, code) == 0) {
            header->type_name = types[index].name;
            header->kind = code[0];
            header->element_bytes = code[1] - '0';
            header->big_endian = descr[0] == '>';
            return true;
        }
    }
    return read_text_type(code, header) ||
           FAIL("its type is \"%s\", not a float, an integer or a boolean of up to 8 bytes", descr);
}

static bool read_order(cursor *from, npy_header *header)
{
    header->fortran_order = take(from, "True");
    return header->fortran_order || take(from, "False") ||
           FAIL("its fortran_order is neither True nor False");
}

static bool take_size(cursor *from, int64_t *size)
{
    if (!isdigit(peek(from))) {
        return false;
    }
    for (*size = 0; from->at < from->end && isdigit(*from->at); from->at++) {
        if (*size >= INT64_MAX / 10) {
            return false;
        }
        *size = *size * 10 + (*from->at - '0');
    }
    (void)take(from, "L"); /* as Python 2 wrote it */
    return true;
}

static bool read_shape(cursor *from, npy_header *header)
{
    bool valid = take(from, "(");
    while (valid && !take(from, ")")) {
        valid = header->rank < NPY_MAX_RANK && take_size(from, &header->sizes[header->rank++]) &&
                (take(from, ",") || peek(from) == ')');
    }
    return valid || FAIL("its shape is not a tuple of at most %d sizes", NPY_MAX_RANK);
}

static bool read_dictionary(cursor *from, npy_header *header)
{
    static const struct {
        const char *key;
        bool (*read)(cursor *from, npy_header *header);
    } fields[] = {{"descr", read_type}, {"fortran_order", read_order}, {"shape", read_shape}};
    unsigned seen = 0;
    bool valid = take(from, "{");
    while (valid && !take(from, "}")) {
        char key[WORD_BYTES];
        size_t field = 0;
        valid = take_string(from, key) && take(from, ":");
        while (valid && field < COUNT_OF(fields) && strcmp(fields[field].key, key) != 0) {
            field++;
        }
        valid = valid && field < COUNT_OF(fields) && !(seen >> field & 1U);
        if (valid && !fields[field].read(from, header)) {
            return false;
        }
        seen |= 1U << field;
        valid = valid && (take(from, ",") || peek(from) == '}');
    }
    return (valid && seen == (1U << COUNT_OF(fields)) - 1 && !peek(from)) ||
           FAIL("its header is not a dictionary of descr, fortran_order and shape");
}

static uint64_t saturating_product(uint64_t first, uint64_t second)
{
    return second && first > UINT64_MAX / second ? UINT64_MAX : first * second;
}

static bool check_size(npy_header *header, uint64_t data_bytes)
{
    header->element_count = 1;
    for (int axis = 0; axis < header->rank; axis++) {
        header->element_count =
            saturating_product(header->element_count, (uint64_t)header->sizes[axis]);
    }
    uint64_t needed = saturating_product(header->element_count, (uint64_t)header->element_bytes);
    return needed == data_bytes ||
           FAIL("its shape and type need %s%" PRIu64 " bytes, but %" PRIu64 " follow the header%s",
                needed == UINT64_MAX ? "more than " : "", needed, data_bytes,
                needed > data_bytes ? ", so it is truncated" : "");
}

bool npy_parse_header(const uint8_t *bytes, uint64_t file_bytes, npy_header *header)
{
    *header = (npy_header){0};
    if (file_bytes < VERSION_END || memcmp(bytes, magic, MAGIC_BYTES) != 0) {
        return FAIL("it is not a .npy file%s",
                    file_bytes >= 2 && memcmp(bytes, "PK", 2) == 0 ? " but a zip archive" : "");
    }
    int major = bytes[MAGIC_BYTES];
    int minor = bytes[MAGIC_BYTES + 1];
    if (major < 1 || major > 3 || minor != 0) {
        return FAIL("its .npy version is %d.%d, not 1.0, 2.0 or 3.0", major, minor);
    }
    const npy_header length = {.element_bytes = major == 1 ? 2 : 4};
    uint64_t start = VERSION_END + (uint64_t)length.element_bytes;
    uint64_t end =
        start + (file_bytes < start ? 0 : npy_element_bits(&length, bytes + VERSION_END));
    if (end > file_bytes) {
        return FAIL("its header ends at byte %" PRIu64 " of %" PRIu64 ", so it is truncated", end,
                    file_bytes);
    }
    if (end > NPY_MAX_HEADER_BYTES) {
        return FAIL("its header has %" PRIu64 " bytes, and the limit is %d", end,
                    NPY_MAX_HEADER_BYTES);
    }
    header->data_offset_bytes = end;
    return read_dictionary(&(cursor){bytes + start, bytes + end}, header) &&
           check_size(header, file_bytes - end);
}

uint64_t npy_element_bits(const npy_header *header, const uint8_t *element)
{
    uint64_t bits = 0;
    for (int index = 0; index < header->element_bytes; index++) {
        bits = bits << 8 | element[header->big_endian ? index : header->element_bytes - 1 - index];
    }
    return bits;
}

uint64_t npy_storage_index(const npy_header *header, uint64_t index)
{
    if (!header->fortran_order) {
        return index;
    }
    uint64_t stored = 0;
    for (int axis = header->rank - 1; axis >= 0; axis--) {
        uint64_t size = (uint64_t)header->sizes[axis];
        stored = stored * size + index % size;
        index /= size;
    }
    return stored;
}

void npy_add_header(text *out, const char *descr, int rank, const int64_t *sizes)
{
    text fields = {0};
    text_add(&fields, "{'descr': '%s', 'fortran_order': False, 'shape': (", descr);
    for (int axis = 0; axis < rank; axis++) {
        text_add(&fields, "%" PRId64 ",", sizes[axis]);
    }
    text_add(&fields, ")}");
    size_t unpadded = VERSION_END + 2 + fields.length;
    text_add(&fields, "%*s\n", (int)(DATA_ALIGNMENT - 1 - unpadded % DATA_ALIGNMENT), "");
    text_add(out, "%s%c%c%c%c%s", magic, 1, 0, (int)(fields.length & 255),
             (int)(fields.length >> 8), text_string(&fields));
    text_free(&fields);
}
