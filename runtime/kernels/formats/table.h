/* The formats: cache types that are no plain floats. A row of one is made of blocks, each aligned
 * to the largest power of two that divides its size. A format without a scale calls each 8 elements
 * a block. Its file, NAME.h, has:
 *
 *   FORMAT_n(member)   NAME_member, where n is its ak_dtype
 *   NAME_elements      of a block: a multiple of 8
 *   NAME_bytes         of a block: an even number, up to 64
 *   NAME_load_four     four elements of a block, from an index that is a multiple of 4
 *   NAME_load_eight    in OpenCL C: likewise eight, with a CPU's vectors
 *   NAME_operands      for matrix units: elements `index` and `index + 2`; operands.h has the tools
 *   NAME_write         for appending: a block from SOURCE_DTYPE elements; writing.h has the tools
 *   NAME_put           on the host, for self-tests: stores one of 16 values from -2 to 2, by its
 *                      code, in a block that was zeroed, and returns the value
 *
 * nibbles.h has tools for codes of four and five bits.
 * Kernels reach a member by the type's number, so one that is missing does not compile. */
#ifndef AK_KERNELS_FORMATS_TABLE_H
#define AK_KERNELS_FORMATS_TABLE_H

#ifdef SOURCE_DTYPE
#include "runtime/kernels/formats/writing.h"
#endif
#ifdef PIECE_WORDS
#include "runtime/kernels/formats/operands.h"
#endif

/* A program holds the formats of its K and V alone. For floats, q8_0 fills code that never runs. */
#if defined(K_DTYPE) && K_DTYPE > DTYPE_BOOL
#define K_FORMAT K_DTYPE
#else
#define K_FORMAT DTYPE_Q8_0
#endif
#if defined(V_DTYPE) && V_DTYPE > DTYPE_BOOL
#define V_FORMAT V_DTYPE
#else
#define V_FORMAT K_FORMAT
#endif
#define HOLDS_FORMAT(dtype) (K_FORMAT == (dtype) || V_FORMAT == (dtype))

#include "runtime/kernels/formats/q8_0.h"

#include "runtime/kernels/formats/nibbles.h"

#include "runtime/kernels/formats/f8_e4m3.h"
#include "runtime/kernels/formats/iq4_nl.h"
#include "runtime/kernels/formats/q4_0.h"
#include "runtime/kernels/formats/q4_1.h"
#include "runtime/kernels/formats/q5_0.h"
#include "runtime/kernels/formats/q5_1.h"

/* clang-format off */
#define EACH_FORMAT(ROW)                                                             \
    ROW(AK_Q8_0, q8_0) ROW(AK_Q4_0, q4_0) ROW(AK_Q4_1, q4_1) ROW(AK_Q5_0, q5_0) \
    ROW(AK_Q5_1, q5_1) ROW(AK_IQ4_NL, iq4_nl) ROW(AK_F8_E4M3, f8_e4m3)
/* clang-format on */

#define NUMBERED_MEMBER(number, member) FORMAT_##number(member)
#define MEMBER_OF(format, member) NUMBERED_MEMBER(format, member)

/* `dtype` is K's or V's, and `arguments` have parentheses of their own. */
#define FORMAT_CONSTANT(dtype, member) \
    ((dtype) == K_FORMAT ? MEMBER_OF(K_FORMAT, member) : MEMBER_OF(V_FORMAT, member))
/* A driver inlines every call before it finds which never run, and a cold plan waits for that. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#if !defined(K_DTYPE) || (K_DTYPE <= DTYPE_BOOL && V_DTYPE <= DTYPE_BOOL)
#define FORMAT_CALL(dtype, member, arguments) UNREACHED_##member
#define UNREACHED_operands 0u
#define UNREACHED_load_four splat4(0.0f)
#define UNREACHED_load_eight ((float8)(0.0f))
#elif K_FORMAT == V_FORMAT
#define FORMAT_CALL(dtype, member, arguments) MEMBER_OF(K_FORMAT, member) arguments
#else
#define FORMAT_CALL(dtype, member, arguments)                    \
    ((dtype) == K_FORMAT ? MEMBER_OF(K_FORMAT, member) arguments \
                         : MEMBER_OF(V_FORMAT, member) arguments)
#endif
/* NOLINTEND(bugprone-macro-parentheses) */

#define BLOCK_ELEMENTS(dtype) FORMAT_CONSTANT(dtype, elements)
#define BLOCK_BYTES(dtype) FORMAT_CONSTANT(dtype, bytes)

#endif
