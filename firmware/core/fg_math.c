#include "fg_math.h"

int32_t fg_limit(int32_t value, int32_t limit) { return fg_max(-limit, fg_min(value, limit)); }

int32_t fg_limit64(int64_t value, int32_t limit) {
    return value > limit ? limit : (value < -limit ? -limit : (int32_t)value);
}

int16_t fg_narrow(int32_t value) {
    if (value >= -INT16_MAX && value <= INT16_MAX) {
        return (int16_t)value;
    }
    return value < 0 ? -INT16_MAX : INT16_MAX;
}

int32_t fg_milliseconds(int64_t us) { return fg_limit64(us / 8, INT32_MAX) / 125; }

int32_t fg_fold(int32_t value, int32_t period) {
    const int32_t rest = value % period;
    if (rest > period / 2) {
        return rest - period;
    }
    return rest < -(period / 2) ? rest + period : rest;
}

static uint32_t leading_zeros(uint32_t nonzero) {
#if defined(__GNUC__) && !defined(FG_PORTABLE)
    return (uint32_t)__builtin_clz(nonzero);
#else
    uint32_t zeros = 0U;
    for (; (nonzero >> 31U) == 0U; nonzero <<= 1U) {
        zeros++;
    }
    return zeros;
#endif
}

int32_t fg_db_q8(uint32_t amplitude) {
    const uint32_t zeros = leading_zeros(amplitude | 1U);
    const uint32_t exponent = 31U - zeros;
    const uint32_t mantissa = amplitude << zeros;
    // log2(1 + f) is f + 0.346 f (1 - f), within 0.008.
    const uint32_t fraction_q12 = (mantissa >> 19U) & 0xFFFU;
    const uint32_t bow_q12 = (((fraction_q12 * (4096U - fraction_q12)) >> 12U) * 1417U) >> 12U;
    const uint32_t log2_q12 = (exponent << 12U) + fraction_q12 + bow_q12;
    return (int32_t)((log2_q12 * 24660U) >> 16U); // 6.0206 dB per doubling.
}

uint32_t fg_power_q8(int32_t db_q8) {
    // 2^f is 1 + f - 0.343 f (1 - f). The offset of 16 doublings keeps the logarithm positive.
    const uint32_t log2_q12 = (uint32_t)(fg_limit(db_q8, FG_DB(40)) * 21771 / 4096 + (16 << 12));
    const uint32_t fraction_q12 = log2_q12 & 0xFFFU;
    const uint32_t bow_q12 = (((fraction_q12 * (4096U - fraction_q12)) >> 12U) * 1405U) >> 12U;
    return ((4096U + fraction_q12 - bow_q12) << 10U) >> (30U - (log2_q12 >> 12U));
}

uint32_t fg_sqrt(uint32_t value) {
    // Newton's steps, from a power of two above the root, fall until they reach it.
    uint32_t root = UINT32_C(1) << ((33U - leading_zeros(value | 1U)) / 2U);
    while (root != 0U && root > value / root) {
        root = (root + value / root) / 2U;
    }
    return root;
}

int32_t fg_select(const int16_t *values, int32_t count, int32_t rank) {
    // A radix selection, five bits a pass: quickselect's worst case would break the time budget.
    int32_t lowest = INT16_MIN;
    for (uint32_t shift = 15U; shift > 0U;) {
        uint8_t bins[64] = {0}; // The first pass takes six.
        shift -= 5U;
        const int16_t *value = values;
        do {
            const uint32_t bin = (uint32_t)(*value - lowest) >> shift;
            if (bin < sizeof bins) {
                bins[bin]++;
            }
        } while (++value < values + count);
        for (const uint8_t *bin = bins; rank >= *bin; bin++) {
            rank -= *bin;
            lowest += (int32_t)(1U << shift);
        }
    }
    return lowest;
}

int32_t fg_middle(const int16_t *values, int32_t count) {
    const int32_t lower = fg_median(values, count);
    int32_t upper = INT16_MAX;
    int32_t above = 0;
    for (int32_t i = 0; i < count; i++) {
        if (values[i] > lower) {
            upper = fg_min(upper, values[i]);
            above++;
        }
    }
    return above * 2 == count ? (lower + upper) / 2 : lower;
}

int32_t fg_scatter(int16_t *values, int32_t count, int32_t centre) {
    for (int32_t i = 0; i < count; i++) {
        values[i] = fg_narrow(fg_abs(values[i] - centre));
    }
    return fg_median(values, count);
}
