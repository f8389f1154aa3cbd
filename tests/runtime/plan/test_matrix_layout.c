/* Fitting matrix layouts of devices that are not here, and the use that the planner makes of them.
 */
#include <stdlib.h>

#include "kernels/common.h"
#include "plan/matrix_layout.h"
#include "support/expect.h"

#include "kernels/matrix_probe_args.h"

typedef struct place {
    uint32_t row, column;
} place;

typedef struct role {
    uint32_t element_count;
    place (*place_of)(uint32_t lane, uint32_t element);
    bool transposed;
} role;

typedef struct hardware {
    ak_matrix_shape shape;
    uint32_t lane_count;
    role roles[PROBE_USES]; /* accumulator, A, B */
} hardware;

static place nvidia_square(uint32_t lane, uint32_t i)
{
    return (place){lane / 4 + 8 * (i >> 2), 2 * (lane % 4) + (i & 1) + 8 * (i >> 1 & 1)};
}

static place nvidia_narrow(uint32_t lane, uint32_t i)
{
    return (place){lane / 4 + 8 * (i >> 1), 2 * (lane % 4) + (i & 1)};
}

static place column_in_lane(uint32_t lane, uint32_t i)
{
    return (place){i, lane};
}

static place rdna3_sum(uint32_t lane, uint32_t i)
{
    return (place){2 * i + lane / 16, lane % 16};
}

static place rdna3_operand(uint32_t lane, uint32_t i)
{
    return (place){lane % 16, i};
}

static place skewed(uint32_t lane, uint32_t i)
{
    return (place){i, (lane + i) % 8};
}

static place repeating(uint32_t lane, uint32_t i)
{
    return (place){i % 8, lane};
}

static const hardware nvidia = {
    {AK_F16, 16, 16, 16},
    32,
    {{8, nvidia_square, false}, {8, nvidia_square, false}, {8, nvidia_square, true}}};
static const hardware nvidia_16x8 = {
    {AK_F16, 16, 8, 16},
    32,
    {{4, nvidia_narrow, false}, {8, nvidia_square, false}, {4, nvidia_square, true}}};
static const hardware lavapipe = {
    {AK_F16, 8, 8, 8},
    8,
    {{8, column_in_lane, false}, {8, column_in_lane, false}, {8, column_in_lane, true}}};
static const hardware rdna3 = {
    {AK_F16, 16, 16, 16},
    32,
    {{8, rdna3_sum, false}, {16, rdna3_operand, false}, {16, rdna3_operand, true}}};
/* Made up, with 8 rows as Intel's shapes have. */
static const hardware eight_rows = {
    {AK_F16, 8, 16, 16},
    16,
    {{8, column_in_lane, false}, {8, column_in_lane, false}, {16, column_in_lane, false}}};

static place held(const role *which, uint32_t lane, uint32_t element, bool transposed)
{
    const place at = which->place_of(lane, element);
    return which->transposed != transposed ? (place){at.column, at.row} : at;
}

static ak_status choose(const hardware *device, uint32_t orientation, uint32_t elements,
                        ak_matrix_use *use)
{
    static uint32_t probed[PROBE_USES][PROBE_MAX_LANES][PROBE_SLOTS];
    for (uint32_t r = 0; r < PROBE_USES; r++) {
        for (uint32_t lane = 0; lane < device->lane_count; lane++) {
            probed[r][lane][0] = device->roles[r].element_count;
            for (uint32_t i = 0; i < device->roles[r].element_count; i++) {
                const place at = held(&device->roles[r], lane, i, false);
                probed[r][lane][i + 1] = at.row << 8 | at.column;
            }
        }
    }
    ak_matrix_layout layout;
    ak_matrix_layout_fit(&device->shape, device->lane_count, (const uint32_t *)probed, &layout);
    return ak_matrix_choose_use(&device->shape, device->lane_count, &layout, orientation, elements,
                                use);
}

static uint32_t scatter(uint32_t code, uint32_t index)
{
    uint32_t position = 0;
    for (; code; code >>= 4, index >>= 1)
        position += index & 1 ? (1u << (code & 15)) >> 1 : 0;
    return position;
}

static void expect_map(const ak_element_map *map, const role *which, uint32_t lane_count,
                       bool transposed)
{
    assert_int_equal(map->element_count, which->element_count);
    for (uint32_t lane = 0; lane < lane_count; lane++) {
        for (uint32_t i = 0; i < which->element_count; i++) {
            const place at = held(which, lane, i, transposed);
            assert_int_equal(scatter(map->row_of_lane, lane) + scatter(map->row_of_element, i),
                             at.row);
            assert_int_equal(
                scatter(map->column_of_lane, lane) + scatter(map->column_of_element, i), at.column);
        }
    }
}

static void codes_describe_every_element(void **state)
{
    (void)state;
    const hardware *devices[] = {&nvidia, &nvidia_16x8, &lavapipe, &rdna3, &eight_rows};
    for (size_t d = 0; d < 2 * sizeof devices / sizeof(const hardware *); d++) {
        const hardware *device = devices[d / 2];
        const bool transposed = d % 2;
        ak_matrix_use use;
        expect_ok(choose(device, AK_ORIENTATION_PLAIN + transposed, AK_ELEMENTS_IN_PLACE, &use));
        expect_map(&use.sum, &device->roles[0], device->lane_count, transposed);
        expect_map(&use.operand, &device->roles[1 + transposed], device->lane_count, transposed);
    }
}

static void the_cheapest_use_is_chosen(void **state)
{
    (void)state;
    const struct {
        const hardware *device;
        uint32_t orientation;
        bool direct;
    } rows[] = {
        {&nvidia, AK_ORIENTATION_PLAIN, true},          {&nvidia_16x8, AK_ORIENTATION_PLAIN, true},
        {&lavapipe, AK_ORIENTATION_PLAIN, true},        {&rdna3, AK_ORIENTATION_TRANSPOSED, false},
        {&eight_rows, AK_ORIENTATION_TRANSPOSED, true},
    };
    for (size_t i = 0; i < sizeof rows / sizeof rows[0]; i++) {
        ak_matrix_use use;
        expect_ok(choose(rows[i].device, 0, 0, &use));
        assert_int_equal(use.elements, AK_ELEMENTS_IN_PLACE);
        assert_int_equal(use.orientation, rows[i].orientation);
        assert_int_equal(use.direct_handover, rows[i].direct);
        assert_int_equal(use.candidate_bits, 0);
    }
}

static void other_layouts_go_through_shared_memory(void **state)
{
    (void)state;
    const role strange_sums[] = {
        {8, skewed, false}, {16, repeating, false}, {7, column_in_lane, false}};
    for (size_t i = 0; i < sizeof strange_sums / sizeof strange_sums[0]; i++) {
        hardware device = lavapipe;
        device.roles[0] = strange_sums[i];
        ak_matrix_use use;
        expect_ok(choose(&device, 0, 0, &use));
        assert_int_equal(use.elements, AK_ELEMENTS_SHARED);
        assert_int_equal(use.sum.element_count, 8);
        expect_error(choose(&device, 0, AK_ELEMENTS_IN_PLACE, &use), AK_ERROR_UNSUPPORTED, "8x8x8");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(codes_describe_every_element),
        cmocka_unit_test(the_cheapest_use_is_chosen),
        cmocka_unit_test(other_layouts_go_through_shared_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
