/* What all of linear attention's kernels share: a group's head, and the feature map. */
#ifndef AK_KERNELS_LINEAR_HEAD_H
#define AK_KERNELS_LINEAR_HEAD_H

#define HAS(flag) ((args.flags & (flag)) != 0u)
#define ROW_OF(view, row) row_address(args.views[view], self.batch, self.head, row)
#define NORM_START (args.key_size * args.value_pitch)
#define SMALLEST_DIVISOR 1e-10f

/* Finds the group's head, and gives its number within that head. */
FUNCTION uint enter_head(CONTEXT, uint group)
{
    uint head = args.first_head + group / args.head_groups;
    self.batch = head / args.head_count;
    self.head = head % args.head_count;
    return group % args.head_groups;
}

FUNCTION float feature(float u)
{
    return u > 0.0f ? u + 1.0f : fast_exp2(u * LOG2_E);
}

FUNCTION float4 features_of(CONTEXT, float4 value)
{
    float4 u = value + args.shift;
    return make_float4(feature(u.x), feature(u.y), feature(u.z), feature(u.w));
}

#endif
