// Least squares over the sky: how much of one number for each satellite follows its direction.
#include "fg_parts.h"

#define MIN_FITTED 6 // Three unknowns, and as many to check them by.
#define MAX_VALUE 8000

FG_STATIC_ASSERT(squares_fit, MAX_VALUE *MAX_VALUE <= INT32_MAX / FG_MAX_TAP_CHANNELS);

/// Of an angle in 256ths of a turn, within 0.01.
static int32_t sine_q8(uint32_t angle_q8) {
    const int32_t half_q7 = (int32_t)(angle_q8 & 127U);
    const int32_t size_q12 = half_q7 * (128 - half_q7);
    // A parabola, bent towards the sine.
    return (size_q12 * (12698 + size_q12 * 9 / 10) >> 18U) * ((angle_q8 & 128U) != 0U ? -1 : 1);
}

/// Takes from `values` their least-squares multiple of `along`. Returns the sum of squares left.
static uint32_t remove_part(const int16_t *along, int16_t *values, int32_t count) {
    int32_t product = 0;
    int32_t norm = 1;
    uint32_t squares = 0U;
    for (int32_t i = 0; i < count; i++) {
        product += along[i] * values[i];
        norm += along[i] * along[i];
    }
    const int32_t multiple_q8 = fg_limit(product / (norm / 256 + 1), 1 << 20);
    for (int32_t i = 0; i < count; i++) {
        values[i] = (int16_t)fg_limit(values[i] - multiple_q8 * along[i] / 256, MAX_VALUE);
        squares += (uint32_t)(values[i] * values[i]);
    }
    return squares;
}

void fg_fit_add(fg_fit_t *self, int32_t elevation_deg, uint32_t azimuth_q8, int32_t value) {
    if (elevation_deg >= 0) {
        const int32_t level_q8 = sine_q8(64U + (uint32_t)elevation_deg * 182U / 256U);
        self->columns[0][self->count] = 128;
        self->columns[1][self->count] = (int16_t)(level_q8 * sine_q8(azimuth_q8) / 512);
        self->columns[2][self->count] = (int16_t)(level_q8 * sine_q8(azimuth_q8 + 64U) / 512);
        self->columns[3][self->count++] = (int16_t)fg_limit(value, MAX_VALUE);
    }
}

void fg_fit_solve(fg_fit_t *self, int16_t *explained_and_misfit) {
    const int32_t count = self->count;
    uint32_t left[3] = {0U};
    if (count < MIN_FITTED) {
        return;
    }
    for (int32_t along = 0; along < 3; along++) {
        for (int32_t column = along + 1; column < 4; column++) {
            left[along] = remove_part(self->columns[along], self->columns[column], count);
        }
    }
    const uint32_t explained = left[0] > left[2] ? left[0] - left[2] : 0U;
    explained_and_misfit[0] = (int16_t)fg_sqrt(explained / (uint32_t)count);
    explained_and_misfit[1] = (int16_t)fg_sqrt(left[2] / (uint32_t)(count - 3));
}
