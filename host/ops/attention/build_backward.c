/* A backward case is its forward case, and dout. */
#include "cases/case.h"
#include "ops/attention/attention.h"
#include "ops/softmax/softmax.h"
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
    if (!attention_builder.fill(row, key, round, subject) ||
        !pattern_fill(&row->dout, random_bits(key, ATTENTION_DOUT),
                      &subject->tensors[ATTENTION_DOUT])) {
        return false;
    }
    case_spread_junk(row, round, ATTENTION_DOUT, subject);
    return true;
}

const case_builder attention_backward_builder = {
    &attention_backward_operation, define_attention_backward, fill_attention_backward};

static bool define_softmax_backward(const test_case *row, problem *subject)
{
    const array *x = &subject->tensors[SOFTMAX_X];
    return softmax_builder.define(row, subject) &&
           array_define(&subject->tensors[SOFTMAX_DOUT], x->dtype, x->rank, x->sizes,
                        row->row_gap / 4);
}

static bool fill_softmax_backward(const test_case *row, uint64_t key, int round, problem *subject)
{
    return softmax_builder.fill(row, key, round, subject) &&
           pattern_fill(&row->dout, random_bits(key, SOFTMAX_DOUT),
                        &subject->tensors[SOFTMAX_DOUT]);
}

const case_builder softmax_backward_builder = {&softmax_backward_operation, define_softmax_backward,
                                               fill_softmax_backward};
const case_builder log_softmax_backward_builder = {&log_softmax_backward_operation,
                                                   define_softmax_backward, fill_softmax_backward};
