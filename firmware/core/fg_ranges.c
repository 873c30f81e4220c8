// Pseudoranges against the carrier, against Doppler, and against the satellite's other band.
#include <string.h>

#include "fg_parts.h"

// Above this, code noise is a metre or so and the loops do not wander off the peak.
#define STRONG_DB FG_DB(35)
// Weaker than this, a band may be tracking only a reflection or a cross-correlation.
#define PAIRED_DB FG_DB(30)
#define HELD_DB FG_DB(26) // Below it no loop holds a carrier.

// A tracking loop cannot move this far between samples: the receiver has re-based a count.
#define REBASE_MM 30000
#define MAX_GAINED_MM 2000000
#define SETTLING_WINDOWS 3U // The code loop is still pulling in.
#define DRIFT_WINDOWS 8
#define MIN_DRIFT_SIGNALS 5
#define SLOPE_WINDOWS 8U
// A slope this small is the estimate's own noise: the front end has one oscillator.
#define COHERENT_MM_S 400

// Twice the worst multipath error of a wide correlator after smoothing.
#define STEP_MM 60000
// While a signal is out, the vehicle's speed along the line of sight may change by this much.
#define COASTING_MM_PER_MS 40
#define MAX_COASTING_MS 10000
#define STEP_WINDOWS 5U // Channels re-acquire one after another.

// The ionosphere parts L1 from L5 by 50 m at the very worst.
#define SPLIT_M 100

FG_STATIC_ASSERT(gained_sum_fits, MAX_GAINED_MM <= INT32_MAX / FG_MAX_SAMPLES);

void fg_ranges_init(fg_ranges_t *self) {
    for (int32_t system = 0; system < FG_SYSTEM_COUNT; system++) {
        for (int32_t band = 0; band < FG_BAND_COUNT; band++) {
            self->band_bias_m[system][band] = FG_ABSENT;
        }
    }
}

static bool left_doppler(fg_ranges_t *self, const fg_track_t *track, const fg_signal_t *signal,
                         int32_t dt_ms) {
    const fg_track_range_t *range = &track->range;
    const int32_t rate_mm_s = range->rate_mm_s / 2 + signal->range_rate_mm_s / 2 +
                              (track->software ? self->slope_mm_s : 0);
    const int32_t expected_mm = (rate_mm_s / 1000) * dt_ms + (rate_mm_s % 1000) * dt_ms / 1000;
    // Receivers steer their clocks in whole milliseconds.
    const int32_t excess_mm = fg_fold(
        fg_wrapped_difference((uint32_t)signal->range_mm, range->range_mm + (uint32_t)expected_mm),
        FG_LIGHT_MS_MM);
    const int32_t limit_mm = STEP_MM + COASTING_MM_PER_MS * fg_max(dt_ms - 1000, 0);
    if (fg_abs(excess_mm) <= limit_mm) {
        return false;
    }
    // A software receiver that drops samples moves every range alike. Taps come with word of it.
    const bool alike = fg_abs(fg_fold(excess_mm - self->step_mm, FG_LIGHT_MS_MM)) <= limit_mm;
    self->step_mm = excess_mm;
    return !(alike && track->software && track->tap_channel == 0U);
}

void fg_ranges_observe(fg_ranges_t *self, fg_track_t *track, const fg_signal_t *signal,
                       uint32_t t_us) {
    fg_track_range_t *range = &track->range;
    const int32_t dt_ms = fg_wrapped_difference(t_us + 500U, range->t_us) / 1000;
    const uint32_t both = (uint32_t)range->present & signal->present;
    const uint32_t code_carrier_mm = (uint32_t)signal->range_mm - (uint32_t)signal->carrier_mm;
    const bool strong = (signal->present & FG_SIGNAL_CN0) != 0U && signal->cn0_dbhz_q8 >= STRONG_DB;
    // 100 km/s is beyond any orbit and oscillator, and keeps the products within 32 bits.
    const bool has_rate = (signal->present & FG_SIGNAL_RANGE_RATE) != 0U &&
                          signal->range_rate_mm_s == fg_limit(signal->range_rate_mm_s, 100000000);
    const bool locked = (both & FG_SIGNAL_CARRIER) != 0U && dt_ms >= 0 &&
                        dt_ms <= FG_CONTINUITY_MS && signal->lock_ms >= dt_ms &&
                        signal->lock_ms > 0U;

    // A loop that has lost its signal may claim lock while it wanders.
    if (locked && ((signal->present & FG_SIGNAL_CN0) == 0U || signal->cn0_dbhz_q8 >= HELD_DB)) {
        // A step with the carrier still locked is the receiver's doing: another signal breaks lock.
        const int32_t step_mm = fg_wrapped_difference(code_carrier_mm, range->code_carrier_mm);
        if (step_mm == fg_limit(step_mm, REBASE_MM)) {
            range->gained_mm = fg_limit(range->gained_mm + step_mm, MAX_GAINED_MM);
        }
    } else {
        range->gained_mm = 0;
        range->gained_sum_mm = 0;
        range->drift_cm = 0;
        range->count = 0U;
        range->age = 0U;
    }
    if ((signal->present & FG_SIGNAL_CARRIER) != 0U && range->count < FG_MAX_SAMPLES) {
        range->gained_sum_mm += range->gained_mm;
        range->count++;
    }

    if ((both & FG_SIGNAL_RANGE_RATE) != 0U && has_rate && strong && range->strong && dt_ms > 0 &&
        dt_ms <= MAX_COASTING_MS) {
        range->compared = true;
        if (!locked && left_doppler(self, track, signal, dt_ms)) {
            range->stepped = STEP_WINDOWS;
        }
    }
    range->t_us = t_us;
    range->range_mm = (uint32_t)signal->range_mm;
    range->code_carrier_mm = code_carrier_mm;
    range->rate_mm_s = signal->range_rate_mm_s;
    range->present =
        has_rate ? signal->present : (uint8_t)(signal->present & ~FG_SIGNAL_RANGE_RATE);
    range->strong = strong;
}

void fg_ranges_break(fg_monitor_t *self) {
    for (fg_track_t *track = self->tracks; track < self->tracks + self->track_count; track++) {
        track->range.present = 0U;
    }
}

typedef struct {
    int16_t lowest_m;
    int16_t highest_m;
    uint8_t pairs;
    uint8_t splits;
} pairing_t;

static bool pairable(const fg_track_t *track) {
    return track != NULL && track->range.present != 0U && track->cn0.silent == 0U &&
           track->cn0.dbhz_q8 >= PAIRED_DB;
}

static void compare_bands(fg_monitor_t *self, bool learn, int16_t *features) {
    pairing_t pairings[FG_SYSTEM_COUNT][FG_BAND_COUNT];
    memset(pairings, 0, sizeof pairings);
    for (const fg_track_t *track = self->tracks; track < self->tracks + self->track_count;
         track++) {
        if (track->band == FG_BAND_L1 || !pairable(track) ||
            fg_wrapped_difference((uint32_t)self->now_us, track->range.t_us) > FG_SECOND_US) {
            continue;
        }
        const fg_track_t *primary =
            fg_tracks_find(self, track->system, FG_BAND_L1, track->satellite);
        if (!pairable(primary) || primary->range.t_us != track->range.t_us) {
            continue;
        }
        const int32_t apart_mm =
            fg_wrapped_difference(track->range.range_mm, primary->range.range_mm);
        const int16_t apart_m = fg_narrow(fg_fold(apart_mm, FG_LIGHT_MS_MM) / 1000);
        pairing_t *pairing = &pairings[track->system][track->band];
        if (pairing->pairs++ == 0U) {
            pairing->lowest_m = apart_m;
            pairing->highest_m = apart_m;
        }
        pairing->lowest_m = (int16_t)fg_min(pairing->lowest_m, apart_m);
        pairing->highest_m = (int16_t)fg_max(pairing->highest_m, apart_m);
        if (fg_abs(apart_m - self->ranges.band_bias_m[track->system][track->band]) > SPLIT_M) {
            pairing->splits++;
        }
    }

    int32_t splits = 0;
    int32_t pairs = 0;
    for (int32_t system = 0; system < FG_SYSTEM_COUNT; system++) {
        for (int32_t band = FG_BAND_L1 + 1; band < FG_BAND_COUNT; band++) {
            const pairing_t *pairing = &pairings[system][band];
            int16_t *bias_m = &self->ranges.band_bias_m[system][band];
            const int32_t span_m = pairing->highest_m - pairing->lowest_m;
            pairs += pairing->pairs;
            if (*bias_m != FG_ABSENT) {
                splits += pairing->splits;
            } else if (span_m > SPLIT_M) {
                splits++; // Whatever the bias is, at least one of them is wrong.
            } else if (learn && pairing->pairs >= 3U && span_m <= SPLIT_M / 2) {
                // Uncalibrated receivers delay a whole band alike, some by kilometres.
                *bias_m = (int16_t)(pairing->lowest_m + span_m / 2);
            }
        }
    }
    if (pairs >= 2) {
        features[FG_FEATURE_BAND_SPLIT_COUNT] = (int16_t)splits;
    }
}

static void count_steps(fg_monitor_t *self, int16_t *features) {
    int32_t compared = 0;
    int32_t stepped = 0;
    // A slope is taken off for whole windows, so a signal that ends within one is left with a part.
    const int32_t slew_cm = STEP_MM / 10 + fg_abs(self->ranges.slope_mm_s) / 10;
    for (fg_track_t *track = self->tracks; track < self->tracks + self->track_count; track++) {
        fg_track_range_t *range = &track->range;
        if (track->band == FG_BAND_L1) {
            // If the other signal is under the same peak, the code loop slews to it instead.
            const bool left =
                range->stepped > 0U || (range->compared && fg_abs(range->drift_cm) > slew_cm);
            compared += range->compared || left;
            stepped += left;
        }
        range->compared = false;
        if (fg_wrapped_difference((uint32_t)self->now_us, range->t_us) > 2000 * MAX_COASTING_MS) {
            range->present = 0U; // Before its time wraps round and looks recent.
        }
        range->stepped = (uint8_t)fg_max(range->stepped - 1, 0);
    }
    if (compared >= FG_MIN_SATELLITES) {
        features[FG_FEATURE_RANGE_STEP_COUNT] = (int16_t)stepped;
    }
}

/// A software receiver whose mixer and sampler run on different oscillators sees the same steady
/// drift on every channel. Returns it, or INT32_MIN while it is still being measured.
static int32_t learn_slope_mm_s(fg_monitor_t *self, bool learn, int16_t *scratch) {
    fg_ranges_t *ranges = &self->ranges;
    int32_t count = 0;
    for (const fg_track_t *track = self->tracks; track < self->tracks + self->track_count;
         track++) {
        const fg_track_range_t *range = &track->range;
        if (track->software && range->count > 0U && range->age >= SETTLING_WINDOWS) {
            const int32_t gain_mm = range->gained_sum_mm / range->count;
            scratch[count++] = fg_narrow((gain_mm - ranges->slope_mm_s) / 32);
        }
    }
    if (learn && count >= FG_MIN_SATELLITES) {
        const int32_t excess_mm_s = fg_middle(scratch, count) * 32;
        // A running mean, which in the end follows only as fast as an oscillator warms up.
        const int32_t step_mm_s = excess_mm_s / fg_min(ranges->slope_age + 1, 64);
        ranges->slope_mm_s += ranges->slope_age < SLOPE_WINDOWS
                                  ? step_mm_s
                                  : fg_limit(step_mm_s, 1000 / ranges->slope_age + 5);
        ranges->slope_age = fg_older(ranges->slope_age);
    }
    if (ranges->slope_age < SLOPE_WINDOWS) {
        return INT32_MIN;
    }
    return fg_abs(ranges->slope_mm_s) > COHERENT_MM_S ? ranges->slope_mm_s : 0;
}

typedef struct {
    int32_t common_cm;
    int32_t scatter_cm;
    int32_t error_cm;
} drift_t;

static drift_t summarise(int16_t *drifts_cm, int32_t count) {
    drift_t drift;
    const int32_t median_cm = fg_middle(drifts_cm, count);
    drift.common_cm = fg_abs(median_cm);
    drift.scatter_cm = fg_scatter(drifts_cm, count, median_cm);
    // For normal noise a median's standard error is 1.86 median distances over root n.
    drift.error_cm = drift.scatter_cm * 30 / (int32_t)fg_sqrt((uint32_t)count * 256U);
    return drift;
}

static void compare_code_and_carrier(fg_monitor_t *self, bool learn, int16_t *features) {
    int16_t all_cm[FG_MAX_SIGNALS];
    int16_t gps_cm[32];
    int32_t all_count = 0;
    int32_t gps_count = 0;
    const int32_t slope_mm_s = learn_slope_mm_s(self, learn, all_cm);

    for (fg_track_t *track = self->tracks; track < self->tracks + self->track_count; track++) {
        fg_track_range_t *range = &track->range;
        if (range->count == 0U) {
            continue;
        }
        const int32_t gain_mm = range->gained_sum_mm / range->count;
        const int32_t own_mm = track->software ? slope_mm_s : 0;
        if (range->age >= SETTLING_WINDOWS && own_mm != INT32_MIN) {
            range->drift_cm = fg_narrow(range->drift_cm - range->drift_cm / DRIFT_WINDOWS +
                                        (gain_mm - own_mm) / 10);
            if (range->strong) {
                all_cm[all_count++] = range->drift_cm;
                if (track->system == FG_SYSTEM_GPS && track->band == FG_BAND_L1 && gps_count < 32) {
                    gps_cm[gps_count++] = range->drift_cm;
                }
            }
        }
        range->gained_mm = fg_limit(range->gained_mm - gain_mm, MAX_GAINED_MM);
        range->gained_sum_mm = 0;
        range->count = 0U;
        range->age = fg_older(range->age);
    }
    if (all_count < MIN_DRIFT_SIGNALS) {
        return;
    }

    drift_t drift = summarise(all_cm, all_count);
    if (gps_count > MIN_DRIFT_SIGNALS && gps_count < all_count) {
        // Most spoofers forge GPS L1 alone, and the other signals would outvote it.
        const drift_t gps = summarise(gps_cm, gps_count);
        if (gps.common_cm > drift.common_cm) {
            drift = gps;
        }
    }
    fg_ranges_t *ranges = &self->ranges;
    features[FG_FEATURE_CODE_CARRIER_COMMON_CM] = fg_narrow(drift.common_cm);
    features[FG_FEATURE_CODE_CARRIER_SCATTER_CM] = fg_narrow(drift.scatter_cm);
    // A slope that was taken off is itself uncertain, and its error is common to all.
    const int32_t slope_error_cm =
        slope_mm_s != 0 && slope_mm_s != INT32_MIN ? 1500 / ranges->slope_age : 0;
    // A few signals can agree by chance, so the error is never taken as less than usual, and
    // falls no faster than the drifts forget.
    ranges->recent_error_cm = fg_narrow(
        fg_max(drift.error_cm, ranges->recent_error_cm * (DRIFT_WINDOWS - 1) / DRIFT_WINDOWS));
    features[FG_FEATURE_CODE_CARRIER_ERROR_CM] =
        fg_narrow(fg_max(ranges->recent_error_cm, ranges->error_cm) + slope_error_cm);
    if (learn) {
        ranges->error_cm =
            fg_narrow(fg_learn(ranges->error_cm, drift.error_cm, ranges->error_age, 5));
        ranges->error_age = fg_older(ranges->error_age);
    }
}

void fg_ranges_close(fg_monitor_t *self, bool learn, int16_t *features) {
    compare_bands(self, learn, features);
    compare_code_and_carrier(self, learn, features);
    count_steps(self, features);
}
