// The correlation peak: its height over the noise, its steadiness and its shape. Counterfeit and
// authentic signals add as phasors, so a takeover lifts some channels, sinks others and makes them
// beat; drawing the code away then widens the peak.
#include "fg_parts.h"

#define SETTLING_WINDOWS 2U // The loops are still pulling in.
#define MATURE_WINDOWS 6U
#define STALE_WINDOWS 30U
// With fewer samples the receiver's own C/N0 is the better measure of level, though it lags.
#define FLOOR_SAMPLES 16U
#define SPREAD_SAMPLES 4U
#define SAMPLE_ERROR_DB FG_DB(10) // Of the floor from one sample; less by the root of their count.
#define FLOOR_FALL_DB FG_DB10(4)  // In one window; the smoothed floor's own noise is less.
#define CN0_ERROR_DB FG_DB10(5)
#define LEVEL_STEP_DB FG_DB10(1)
#define SHAPE_STEP_Q12 8
// Ground reflections and antenna ripple move a steady channel by up to this, noise apart.
#define LEVEL_TOLERANCE_DB FG_DB(2)
#define SHAPE_TOLERANCE_Q12 82 // 0.02: a reflection 20 dB down.
#define BEATING_DB FG_DB(4)
// In a deeper fade the magnitudes of noise alone bend the ratios.
#define SHAPE_FADE_DB FG_DB(-4)
// |P| further than this from the window's first is held there: four times it, as q8.
#define MAX_SWING_Q8 1024

FG_STATIC_ASSERT(noise_sum_fits, (2U * FG_MAX_MAGNITUDE) <= UINT32_MAX / FG_MAX_SAMPLES);

static uint32_t saturate(uint32_t magnitude) {
    return magnitude < FG_MAX_MAGNITUDE ? magnitude : FG_MAX_MAGNITUDE;
}

static void empty(fg_track_peak_t *peak) {
    peak->prompt_sum = 0U;
    peak->early_sum = 0U;
    peak->late_sum = 0U;
    peak->noise_sum = 0U;
    peak->swing_sum = 0U;
    peak->count = 0U;
}

static int32_t swing_q8(const fg_track_peak_t *peak, uint32_t prompt) {
    return fg_min((int32_t)((prompt * 256U / peak->first_prompt) & 0x7FFFFFFFU) - 256,
                  MAX_SWING_Q8);
}

void fg_peaks_observe(fg_track_t *track, const fg_signal_t *signal) {
    fg_track_peak_t *peak = &track->peak;
    const uint32_t early = saturate(signal->early);
    const uint32_t late = saturate(signal->late);
    const uint32_t prompt = signal->prompt == 0U ? 1U : saturate(signal->prompt);
    const int32_t difference = (int32_t)early - (int32_t)late;
    const uint8_t integration_ms = signal->integration_ms == 0U ? 1U : signal->integration_ms;
    if (integration_ms != peak->integration_ms) {
        // Receivers change the noise and often the correlator spacing along with it.
        empty(peak);
        peak->age = 0U;
        peak->integration_ms = integration_ms;
        peak->last_difference = difference;
    }
    if (peak->count == FG_MAX_SAMPLES) {
        return;
    }
    if (peak->count++ == 0U) {
        peak->first_prompt = prompt;
    }
    const int32_t swing = swing_q8(peak, prompt);
    peak->prompt_sum += prompt;
    peak->early_sum += early;
    peak->late_sum += late;
    peak->swing_sum += (uint32_t)(swing * swing);
    // The code loop keeps |E| - |L| near zero, and a change of amplitude cancels in it.
    peak->noise_sum += (uint32_t)fg_abs(difference - peak->last_difference);
    peak->last_difference = difference;
}

/// A sum as a share of the prompt's sum, up to eight times it.
static int32_t share_q12(const fg_track_peak_t *peak, uint32_t sum) {
    const uint32_t share = peak->prompt_sum >= (1U << 22U) || sum >= (1U << 20U)
                               ? sum / ((peak->prompt_sum >> 12U) + 1U)
                               : (sum << 12U) / peak->prompt_sum;
    return share < INT16_MAX ? (int32_t)share : INT16_MAX;
}

/// Noise density in the unit of |P|, so that |P| over it is C/N0. The mean step of |E| - |L| is
/// 2.26 sigma sqrt(1 - ratio), and C/N0 is |P|^2 / (2 sigma^2 T).
static int32_t density_db_q8(const fg_track_peak_t *peak) {
    const int32_t ratio_q12 = peak->age > SETTLING_WINDOWS
                                  ? peak->ratio_q12
                                  : share_q12(peak, peak->early_sum / 2U + peak->late_sum / 2U);
    const uint32_t apart_q12 = (uint32_t)(4096 - fg_max(1638, fg_min(ratio_q12, 3891)));
    return fg_db_q8(peak->noise_sum / peak->count) +
           fg_db_q8((uint32_t)peak->integration_ms * 1048576U / apart_q12) / 2 - FG_DB10(581);
}

/// One channel's window.
typedef struct {
    int32_t early_q12;
    int32_t late_q12;
    int32_t noise_q12;
    int32_t error_q12; ///< The noise of this window's means.
    int32_t level_db_q8;
    int32_t level_error_db_q8;
    int32_t spread_db_q8; ///< FG_ABSENT with too few samples.
    int32_t root_count_q2;
} reading_t;

static bool read_channel(const fg_track_t *track, const fg_peaks_t *peaks, int32_t floor_db_q8,
                         reading_t *out) {
    const fg_track_peak_t *peak = &track->peak;
    const uint32_t prompt = peak->prompt_sum / peak->count;
    out->early_q12 = share_q12(peak, peak->early_sum);
    out->late_q12 = share_q12(peak, peak->late_sum);
    out->noise_q12 = share_q12(peak, peak->noise_sum);
    out->root_count_q2 = (int32_t)fg_sqrt((uint32_t)peak->count * 16U);
    out->error_q12 = fg_max(out->noise_q12, peak->noise_q12) * 4 / out->root_count_q2;
    out->spread_db_q8 = FG_ABSENT;
    if (peak->count >= SPREAD_SAMPLES) {
        const int32_t mean_q8 = swing_q8(peak, prompt);
        const int32_t variance_q16 = (int32_t)(peak->swing_sum / peak->count) - mean_q8 * mean_q8;
        out->spread_db_q8 =
            fg_narrow(fg_db_q8((uint32_t)fg_max(variance_q16, 1)) / 2 - FG_DB(48) +
                      fg_db_q8(peak->first_prompt) - fg_db_q8(peak->noise_sum / peak->count));
    }
    // The two measures of level differ by a decibel or two, so one is never mixed with the other.
    if (!peaks->has_floor) {
        out->level_db_q8 = track->cn0.dbhz_q8 - floor_db_q8;
        out->level_error_db_q8 = CN0_ERROR_DB;
        return track->cn0.silent == 0U;
    }
    out->level_db_q8 = fg_narrow(fg_db_q8(prompt) - floor_db_q8);
    out->level_error_db_q8 = out->error_q12 / 3;
    return floor_db_q8 != FG_ABSENT && peak->count >= FLOOR_SAMPLES / 2U;
}

/// To each channel the other satellites' codes are noise, of their power over 62 dB-Hz. Left in,
/// that would hide half of an attack's added power and make an obstruction lift the other channels.
/// Returns what it costs every level. With no floor, the levels are the receiver's C/N0.
static int32_t crosstalk_db_q8(const fg_monitor_t *self, int32_t floor_db_q8) {
    uint32_t others_q12 = 0U;
    for (const fg_track_t *track = self->tracks; track < self->tracks + self->track_count;
         track++) {
        const fg_track_peak_t *peak = &track->peak;
        if (peak->count > 0U) {
            const int32_t level_db_q8 =
                floor_db_q8 == FG_ABSENT ? track->cn0.dbhz_q8
                                         : fg_db_q8(peak->prompt_sum / peak->count) - floor_db_q8;
            others_q12 += fg_power_q8(level_db_q8 - FG_DB(62) + FG_DB(12));
        }
    }
    // At most half is taken out: beyond that the rest is a small difference of two estimates.
    return (fg_db_q8(4096U) - fg_db_q8(4096U - (others_q12 < 2048U ? others_q12 : 2048U))) / 2;
}

/// The floor that all channels share. It is smoothed, so that an estimate that is low by chance
/// does not lift every channel together, but it follows a real rise at once, so that a step of gain
/// does not either. `doubt` is how far it may be too high. For slow samples it is what to take off
/// the receiver's C/N0.
static int32_t noise_floor_db_q8(fg_monitor_t *self, bool learn, int16_t *scratch,
                                 int32_t *doubt_db_q8, int16_t *features) {
    fg_peaks_t *peaks = &self->peaks;
    int32_t count = 0;
    uint32_t samples = 0U;
    for (const fg_track_t *track = self->tracks; track < self->tracks + self->track_count;
         track++) {
        if (track->peak.count >= FLOOR_SAMPLES) {
            scratch[count++] = fg_narrow(density_db_q8(&track->peak));
            samples += track->peak.count;
        }
    }
    if (count < FG_MIN_SATELLITES) {
        return peaks->has_floor ? FG_ABSENT : -crosstalk_db_q8(self, FG_ABSENT);
    }
    // A mean is steadier than a median, once channels that have lost their signal are reined in.
    const int32_t median_db_q8 = fg_median(scratch, count);
    int32_t offsets_db_q8 = 0;
    for (int32_t i = 0; i < count; i++) {
        offsets_db_q8 += fg_limit(scratch[i] - median_db_q8, FG_DB(3));
    }
    const int32_t total_db_q8 = median_db_q8 + offsets_db_q8 / count;
    const int32_t error_db_q8 = SAMPLE_ERROR_DB / (int32_t)fg_sqrt(samples);
    // As two strong signals part, their beat passes for noise and would hide the stronger one. So
    // while it is there, the floor is held with the other baselines, but for its crosstalk.
    const int32_t most_db_q8 =
        peaks->outshone && !learn ? peaks->floor_base_db_q8 + FG_DB(2) : INT16_MAX;
    const int32_t now_db_q8 = fg_min(total_db_q8 - crosstalk_db_q8(self, total_db_q8), most_db_q8);
    peaks->has_floor = true;
    const int32_t step_db_q8 = now_db_q8 - peaks->floor_db_q8;
    const int32_t smoothed_db_q8 =
        peaks->floor_db_q8 + step_db_q8 / fg_min(peaks->floor_age + 1, 6);
    const int32_t above_db_q8 = step_db_q8 > 4 * error_db_q8 && peaks->floor_age > 0U
                                    ? error_db_q8
                                    : fg_limit(smoothed_db_q8 - now_db_q8, 3 * error_db_q8);
    peaks->floor_db_q8 = fg_narrow(now_db_q8 + above_db_q8);
    const int32_t floor_db_q8 = fg_max(peaks->floor_db_q8, now_db_q8 - error_db_q8);
    *doubt_db_q8 = fg_max(floor_db_q8 - now_db_q8, 0);
    if (peaks->floor_age >= MATURE_WINDOWS) {
        features[FG_FEATURE_FLOOR_RISE_DB] = fg_narrow(now_db_q8 - peaks->floor_base_db_q8);
    }
    if (learn) {
        peaks->floor_base_db_q8 =
            fg_narrow(fg_learn(peaks->floor_base_db_q8, now_db_q8, peaks->floor_age, FG_DB(1)));
        peaks->floor_age = fg_older(peaks->floor_age);
    }
    return floor_db_q8;
}

static void learn_channel(fg_track_peak_t *peak, const reading_t *now) {
    const int32_t age = fg_max(peak->age - (int32_t)SETTLING_WINDOWS, 0);
    // Slower down than up, or the end of a long turn or obstruction would look like a rise.
    const int32_t step_db_q8 = LEVEL_STEP_DB / (now->level_db_q8 < peak->level_db_q8 ? 3 : 1);
    peak->level_db_q8 = (int16_t)fg_learn(peak->level_db_q8, now->level_db_q8, age, step_db_q8);
    peak->ratio_q12 = (int16_t)fg_learn(peak->ratio_q12, (now->early_q12 + now->late_q12) / 2, age,
                                        SHAPE_STEP_Q12);
    peak->delta_q12 = (int16_t)fg_learn(peak->delta_q12, (now->early_q12 - now->late_q12) / 2, age,
                                        SHAPE_STEP_Q12);
    peak->noise_q12 = (int16_t)fg_learn(peak->noise_q12, now->noise_q12, age, 4 * SHAPE_STEP_Q12);
    if (now->spread_db_q8 != FG_ABSENT) {
        peak->spread_db_q8 =
            (int16_t)fg_learn(peak->spread_db_q8, now->spread_db_q8, age, LEVEL_STEP_DB);
    }
    peak->age = fg_older(peak->age);
}

/// The channels that have a past, compared with it.
typedef struct {
    fg_top_t top;
    int32_t count;
    int32_t open_sky_db_q8;
    int32_t doubt_db_q8; ///< How far the noise floor may be overestimated.
    int32_t rise_db_q8;  ///< From here on, sums over the channels.
    int32_t fall_db_q8;
    int32_t excess_db_q8;
    int32_t early_q12;
    int32_t late_q12;
    int32_t level_db_q8;
    int32_t spread_db_q8;
    int32_t ratio_q8;
    int32_t delta_q8;
    int32_t spreads;
    int32_t risen;
    int32_t faded;
    int32_t misshapen;
    int32_t beating;
    int32_t disturbed;
    int16_t change_db_q8[FG_MAX_SIGNALS];
} survey_t;

static void compare_channel(const fg_track_peak_t *peak, const reading_t *now, survey_t *survey) {
    const int32_t level_tolerance_db_q8 = LEVEL_TOLERANCE_DB + now->level_error_db_q8;
    // Four standard errors of the ratio.
    int32_t shape_tolerance_q12 = SHAPE_TOLERANCE_Q12 + now->error_q12 * 5 / 4;
    // Noise lifts weak magnitudes and shakes the code loop, which bends the ratios by up to
    // its square. So a baseline that was learnt under a jammer is that far off once it stops.
    shape_tolerance_q12 +=
        fg_max(peak->noise_q12 * peak->noise_q12 - now->noise_q12 * now->noise_q12, 0) / 4096;
    const int32_t change_db_q8 = now->level_db_q8 - peak->level_db_q8;
    const bool risen = change_db_q8 > level_tolerance_db_q8;
    const bool faded = change_db_q8 + survey->doubt_db_q8 < -level_tolerance_db_q8;
    int32_t ratio_q8 = 0;
    int32_t delta_q8 = 0;
    if (change_db_q8 > SHAPE_FADE_DB) {
        ratio_q8 = fg_abs((now->early_q12 + now->late_q12) / 2 - peak->ratio_q12) * 256 /
                   shape_tolerance_q12;
        delta_q8 = fg_abs((now->early_q12 - now->late_q12) / 2 - peak->delta_q12) * 256 /
                   shape_tolerance_q12;
    }
    const bool misshapen = ratio_q8 > 256 || delta_q8 > 256;
    const int32_t spread_db_q8 =
        now->spread_db_q8 == FG_ABSENT ? 0 : now->spread_db_q8 - peak->spread_db_q8;
    const bool beating = spread_db_q8 > BEATING_DB + FG_DB(32) / now->root_count_q2;

    survey->change_db_q8[survey->count++] = fg_narrow(change_db_q8);
    // Each channel's part in a mean is capped, so that one reflection cannot speak for the sky.
    const int32_t rise_db_q8 = fg_min(change_db_q8 - now->level_error_db_q8, FG_DB(5));
    survey->rise_db_q8 += fg_max(rise_db_q8, 0);
    survey->fall_db_q8 += fg_max(fg_min(-change_db_q8, FG_DB(5)), 0);
    survey->excess_db_q8 +=
        fg_max(fg_min(rise_db_q8, now->level_db_q8 - survey->open_sky_db_q8), 0);
    survey->early_q12 += fg_min(now->early_q12, 4096);
    survey->late_q12 += fg_min(now->late_q12, 4096);
    survey->level_db_q8 += now->level_db_q8;
    survey->spread_db_q8 += fg_limit(spread_db_q8, 2 * BEATING_DB);
    survey->ratio_q8 += fg_min(ratio_q8, 384);
    survey->delta_q8 += fg_min(delta_q8, 384);
    survey->spreads += now->spread_db_q8 != FG_ABSENT;
    survey->risen += risen;
    survey->faded += faded;
    survey->misshapen += misshapen;
    survey->beating += beating;
    survey->disturbed += risen || faded || misshapen || beating;
    // Less the error, because the highest of several noisy levels is high by chance.
    fg_top_offer(&survey->top, now->level_db_q8 - now->level_error_db_q8);
}

static void summarise(survey_t *survey, int16_t *features) {
    const int32_t count = survey->count;
    const int32_t change_db_q8 = fg_middle(survey->change_db_q8, count);
    features[FG_FEATURE_EARLY_SHARE] = (int16_t)(survey->early_q12 / count / 16);
    features[FG_FEATURE_LATE_SHARE] = (int16_t)(survey->late_q12 / count / 16);
    features[FG_FEATURE_PROMPT_LEVEL_DB] = (int16_t)(survey->level_db_q8 / count);
    features[FG_FEATURE_PROMPT_CHANGE_DB] =
        fg_narrow(change_db_q8 > 0 ? change_db_q8 : fg_min(change_db_q8 + survey->doubt_db_q8, 0));
    features[FG_FEATURE_PROMPT_RISE_DB] = (int16_t)(survey->rise_db_q8 / count);
    features[FG_FEATURE_PROMPT_FALL_DB] = (int16_t)(survey->fall_db_q8 / count);
    features[FG_FEATURE_PROMPT_EXCESS_DB] = (int16_t)(survey->excess_db_q8 / count);
    features[FG_FEATURE_RATIO_CHANGE_SHARE] = (int16_t)(survey->ratio_q8 / count);
    features[FG_FEATURE_DELTA_CHANGE_SHARE] = (int16_t)(survey->delta_q8 / count);
    features[FG_FEATURE_RISEN_SHARE] = (int16_t)(survey->risen * 256 / count);
    features[FG_FEATURE_FADED_SHARE] = (int16_t)(survey->faded * 256 / count);
    features[FG_FEATURE_MISSHAPEN_SHARE] = (int16_t)(survey->misshapen * 256 / count);
    features[FG_FEATURE_DISTURBED_SHARE] = (int16_t)(survey->disturbed * 256 / count);
    if (survey->spreads * 2 > count) {
        features[FG_FEATURE_SPREAD_RISE_DB] = (int16_t)(survey->spread_db_q8 / count);
        features[FG_FEATURE_BEATING_SHARE] = (int16_t)(survey->beating * 256 / count);
    }
}

/// A level that rises only because the floor has fallen is a jammer leaving, which the baselines
/// may never have been without.
static void follow_floor(fg_track_peak_t *peak, const reading_t *now, int32_t fall_db_q8,
                         fg_top_t *top) {
    const int32_t rise_db_q8 = fg_max(now->level_db_q8 - peak->level_db_q8, 0);
    peak->level_db_q8 = fg_narrow(peak->level_db_q8 + fg_min(rise_db_q8, fall_db_q8));
    fg_top_offer(top, peak->level_db_q8 - now->level_error_db_q8);
}

void fg_peaks_close(fg_monitor_t *self, bool learn, int16_t *features) {
    survey_t survey = {0};
    survey.open_sky_db_q8 = fg_max(self->peaks.ceiling.db_q8, FG_OPEN_SKY_DB);
    // Held baselines never saw a floor that rose meanwhile, so its fall is nothing to them.
    const int32_t earlier_floor_db_q8 =
        learn ? self->peaks.floor_db_q8
              : fg_min(self->peaks.floor_db_q8, self->peaks.floor_base_db_q8);
    const int32_t floor_db_q8 =
        noise_floor_db_q8(self, learn, survey.change_db_q8, &survey.doubt_db_q8, features);
    const int32_t fall_db_q8 = earlier_floor_db_q8 - self->peaks.floor_db_q8;
    fg_top_t lifted = {{0}};

    for (fg_track_t *track = self->tracks; track < self->tracks + self->track_count; track++) {
        fg_track_peak_t *peak = &track->peak;
        reading_t now;
        if (peak->count == 0U) {
            peak->age = learn && track->idle >= STALE_WINDOWS ? 0U : peak->age;
            continue;
        }
        if (read_channel(track, &self->peaks, floor_db_q8, &now)) {
            if (fall_db_q8 > FLOOR_FALL_DB && peak->age > SETTLING_WINDOWS) {
                follow_floor(peak, &now, fall_db_q8, &lifted);
            }
            if (peak->age >= MATURE_WINDOWS) {
                compare_channel(peak, &now, &survey);
            }
            if (learn) {
                learn_channel(peak, &now);
            }
        }
        empty(peak);
    }

    if (survey.count >= FG_MIN_SATELLITES) {
        fg_ceiling_t *ceiling = &self->peaks.ceiling;
        ceiling->db_q8 = fg_narrow(fg_max(ceiling->db_q8, fg_top_level(&lifted)));
        const int32_t level_db_q8 = fg_top_level(&survey.top);
        summarise(&survey, features);
        if (ceiling->smooth_db_q8 != 0) {
            features[FG_FEATURE_PROMPT_TOP_RISE_DB] =
                fg_narrow(level_db_q8 - survey.open_sky_db_q8);
        }
        if (learn) {
            fg_ceiling_learn(ceiling, level_db_q8);
        }
    }
    self->peaks.outshone = features[FG_FEATURE_PROMPT_CHANGE_DB] >= FG_DB(4) &&
                           features[FG_FEATURE_PROMPT_EXCESS_DB] >= FG_DB(2);
}

void fg_peaks_renew(fg_monitor_t *self) {
    for (fg_track_t *track = self->tracks; track < self->tracks + self->track_count; track++) {
        track->peak.age = 0U;
    }
    self->peaks.floor_age = 0U;
    fg_ceiling_renew(&self->peaks.ceiling);
}
