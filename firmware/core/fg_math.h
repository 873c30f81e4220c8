/// Integer helpers of the core. Division truncates towards zero; nothing shifts a negative value.
#ifndef FG_MATH_H
#define FG_MATH_H

#include <stdint.h>

#define FG_STATIC_ASSERT(name, condition) typedef char fg_assert_##name[(condition) ? 1 : -1]

/// Decibels as q8, from tenths, so that thresholds read as written: FG_DB10(15) is 1.5 dB.
#define FG_DB10(tenths) ((tenths) * 256 / 10)
#define FG_DB(whole) ((whole) * 256)

#define FG_SECOND_US INT64_C(1000000)

static inline int32_t fg_min(int32_t a, int32_t b) { return a < b ? a : b; }
static inline int32_t fg_max(int32_t a, int32_t b) { return a > b ? a : b; }
/// Not for INT32_MIN.
static inline int32_t fg_abs(int32_t a) { return a < 0 ? -a : a; }

/// `value` held within plus or minus `limit`.
int32_t fg_limit(int32_t value, int32_t limit);

int32_t fg_limit64(int64_t value, int32_t limit);

/// Saturates to +-32767, which leaves -32768 free to mean "absent".
int16_t fg_narrow(int32_t value);

/// `a - b` for counters that wrap at 2^32.
static inline int32_t fg_wrapped_difference(uint32_t a, uint32_t b) {
    const uint32_t up = a - b;
    return up <= (uint32_t)INT32_MAX ? (int32_t)up : -(int32_t)~up - 1;
}

/// Counts up and stays at 255.
static inline uint8_t fg_older(uint8_t age) { return (uint8_t)(age + (age < UINT8_MAX)); }

/// Saturates at 4.7 hours, and so needs no 64-bit division.
int32_t fg_milliseconds(int64_t us);

/// `value` less the nearest multiple of `period`.
int32_t fg_fold(int32_t value, int32_t period);

/// 20 log10(amplitude) as q8, within 0.06 dB. Zero counts as one.
int32_t fg_db_q8(uint32_t amplitude);

/// 10^(dB / 10) as q8, within 0.6%. Saturates at +-40 dB.
uint32_t fg_power_q8(int32_t db_q8);

/// Rounded down.
uint32_t fg_sqrt(uint32_t value);

/// The value that would stand at index `rank` after sorting. Linear time whatever the order.
/// Needs rank < count <= 255.
int32_t fg_select(const int16_t *values, int32_t count, int32_t rank);

/// The lower median. Needs 1 <= count <= 255.
static inline int32_t fg_median(const int16_t *values, int32_t count) {
    return fg_select(values, count, (count - 1) / 2);
}

/// The median with no lean to either side: of an even count, the mean of the middle two.
int32_t fg_middle(const int16_t *values, int32_t count);

/// The median of the distances from `centre`. Overwrites `values` with those distances.
int32_t fg_scatter(int16_t *values, int32_t count, int32_t centre);

#endif
