/* Checks of attention's description, arguments and programs. */
#ifndef AK_OPS_ATTENTION_ENTRY_H
#define AK_OPS_ATTENTION_ENTRY_H

#include "ops/attention/plan.h"
#include "ops/common/plan.h"

/* Gives the description as ak_attention_design holds it. */
ak_status ak_attention_read_desc(const ak_attention_desc *given, ak_attention_desc *desc);

/* Refuses a `window_right` that was left unsaid. For where there can be keys on that side. */
ak_status ak_attention_check_right_side(const ak_attention_desc *desc);

/* `backward` is NULL for a forward call. Otherwise it has been read, and `given` is its forward. */
ak_status ak_attention_read_args(const ak_plan *plan, const ak_attention_desc *desc,
                                 const ak_attention_args *given,
                                 const ak_attention_backward_args *backward,
                                 ak_attention_call *call);

ak_status ak_attention_self_test(const ak_plan *plan, uint32_t program_index);
ak_status ak_backward_self_test(const ak_plan *plan, uint32_t program_index);

#endif
