/* A number under 2^31 over a field of the arguments, beside which the planner has put the field's
 * ak_divisor_magic. Dividing takes a GPU ten times as long, and a short call would spend a
 * microsecond on it before its first load. */
#ifndef AK_KERNELS_QUOTIENT_H
#define AK_KERNELS_QUOTIENT_H

#define QUOTIENT(number, field)                            \
    to_uint(to_u64(number) * to_u64(args.field##_magic) >> \
            (31u + highest_bit(2u * args.field - 1u)))
#define REMAINDER(number, field) ((number)-QUOTIENT(number, field) * args.field)

#endif
