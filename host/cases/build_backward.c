/* A backward case is its forward case, and dout. */
#include "cases/case.h"
#include "operation/attention.h"
#include "support/random.h"

static bool define_attention_backward(const test_case *row, problem *subject)
{
    array *tensors = subject->tensors;
    if (!attention_builder.define(row, subject)) {
        return false;
    }
    tensors[ATTENTION_DOUT] = tensors[ATTENTION_OUT];
    /* With gaps, the gradients get strides that no input has. */
    for (int index = 0; row->row_gap && index <= ATTENTION_V - ATTENTION_Q; index++) {
        const array *input = &tensors[ATTENTION_Q + index];
        if (!array_define(&tensors[ATTENTION_DQ + index], input->dtype, input->rank, input->sizes,
                          (2 + index) * row->row_gap)) {
            return false;
        }
    }
    return true;
}

static bool fill_attention_backward(const test_case *row, uint64_t key, int round, problem *subject)
{
    return attention_builder.fill(row, key, round, subject) &&
           pattern_fill(&row->dout, random_bits(key, ATTENTION_DOUT),
                        &subject->tensors[ATTENTION_DOUT]);
}

const case_builder attention_backward_builder = {
    &attention_backward_operation, define_attention_backward, fill_attention_backward};
