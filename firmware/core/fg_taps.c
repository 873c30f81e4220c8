// What complex taps add to three magnitudes. One signal gives every tap the same phase, however
// it fades. Two that are a few metres apart twist the peak, and if their Dopplers differ the twist
// keeps step with the beat of the prompt.
#include <string.h>

#include "fg_parts.h"

#define PROMPT 5
#define MAX_SHAPE_Q12 4096
#define SETTLING_WINDOWS 1U
#define MATURE_WINDOWS 5U
#define FREE_WINDOWS 30U
#define SEARCH_WINDOWS 10U // A search is news for this long.
#define MIN_SAMPLES 25U
#define SHAPE_STEP_Q12 4
#define SHAPE_TOLERANCE_Q12 41 // 0.01: a reflection 20 dB down and 30 m late.
// Twist and beat keep step by chance once in 400 windows at three standard errors.
#define BEAT_ERRORS 3
#define BEAT_SWINGS 4U // Twice a second: faster than scintillation, a turn or a passing shadow.

static uint32_t power(const int16_t *tap) {
    return (uint32_t)(tap[0] * tap[0]) + (uint32_t)(tap[1] * tap[1]);
}

void fg_signal_set_taps(fg_signal_t *self, const int16_t *taps) {
    // Each row sums to the same noise. A tracking error moves the inner pairs alike, and the
    // outermost by half as much, so it cancels in the skew.
    static const int8_t weights[FG_SHAPE_COUNT][FG_TAPS] = {{0, 0, 0, -1, -3, 0, 3, 1, 0, 0, 0},
                                                            {0, -2, -2, 0, 4, 0, -4, 0, 2, 2, 0},
                                                            {0, 1, 1, 1, 1, 0, 1, 1, 1, 1, 0}};
    const int16_t *prompt = &taps[2 * PROMPT];
    const int32_t size = fg_max((int32_t)fg_sqrt(power(prompt)), 1);
    const int32_t cosine_q12 = prompt[0] * 4096 / size;
    const int32_t sine_q12 = prompt[1] * 4096 / size;
    for (int32_t part = 0; part < FG_SHAPE_COUNT; part++) {
        int32_t i = 0;
        int32_t q = 0;
        for (int32_t tap = 0; tap < FG_TAPS; tap++) {
            i += weights[part][tap] * taps[2 * tap];
            q += weights[part][tap] * taps[2 * tap + 1];
        }
        const int32_t along_q12 = part == FG_SHAPE_TWIST ? q / 8 * cosine_q12 - i / 8 * sine_q12
                                                         : i / 8 * cosine_q12 + q / 8 * sine_q12;
        self->shape_q12[part] = (int16_t)fg_limit(along_q12 / size, MAX_SHAPE_Q12);
    }
    self->early = fg_sqrt(power(prompt - 4));
    self->prompt = (uint32_t)size;
    self->late = fg_sqrt(power(prompt + 4));
    self->integration_ms = 20U;
    self->present |= FG_SIGNAL_CORRELATORS | FG_SIGNAL_TAPS;
}

static fg_tap_channel_t *claim(fg_monitor_t *self, fg_track_t *track) {
    if (track->tap_channel == 0U) {
        if (self->tap_channel_count == FG_MAX_TAP_CHANNELS) {
            return NULL;
        }
        while (self->tap_channels[track->tap_channel++].track != 0U) {
        }
        self->tap_channels[track->tap_channel - 1U].track = (uint8_t)(track - self->tracks + 1);
        self->tap_channel_count++;
    }
    return &self->tap_channels[track->tap_channel - 1U];
}

void fg_taps_observe(fg_monitor_t *self, fg_track_t *track, const fg_signal_t *signal) {
    fg_tap_channel_t *channel = claim(self, track);
    if (channel == NULL || channel->count == FG_MAX_SAMPLES) {
        return;
    }
    const int32_t prompt = signal->prompt < UINT16_MAX ? (int32_t)signal->prompt : UINT16_MAX;
    const int32_t twist_q12 = signal->shape_q12[FG_SHAPE_TWIST];
    if (channel->count++ == 0U) {
        channel->lowest_prompt = (uint16_t)prompt;
    } else {
        const int32_t step_q8 =
            (prompt - channel->last_prompt) * 512 / (prompt + channel->last_prompt + 1);
        // Limited, so that the few samples in a null do not drown the rest.
        const int32_t beat = fg_limit(step_q8 * (twist_q12 + channel->last_twist_q12) / 4, 2048);
        channel->beat_sum += beat;
        channel->beat_squares += (uint32_t)(beat * beat);
    }
    for (int32_t part = 0; part < FG_SHAPE_COUNT; part++) {
        channel->shape_sums_q12[part] += signal->shape_q12[part];
    }
    channel->lowest_prompt = (uint16_t)fg_min(channel->lowest_prompt, prompt);
    channel->highest_prompt = (uint16_t)fg_max(channel->highest_prompt, prompt);
    if ((channel->swings & 1U) != 0U ? prompt < channel->base_prompt
                                     : prompt * 2 > channel->base_prompt * 3) {
        channel->swings++;
    }
    channel->azimuth_q8 = signal->azimuth_q8;
    channel->last_prompt = (uint16_t)prompt;
    channel->last_twist_q12 = (int16_t)twist_q12;
    if (signal->search != FG_SEARCH_NONE) {
        channel->search = signal->search;
        channel->search_age = SEARCH_WINDOWS;
    }
}

/// The standard deviation of one sample, as a share of the prompt: 1 / sqrt(2 C/N0 T).
static int32_t noise_q12(const fg_track_t *track) {
    return (int32_t)fg_sqrt(fg_power_q8(FG_DB(62) - track->cn0.dbhz_q8) * 1034U / 1000U);
}

/// A second signal's amplitude over the usual one's, if there is one. |P| swings between their sum
/// and their difference, and noise takes each extreme two deviations further. Leaves make it swing
/// too, but only downwards; and a signal that has merely grown does not swing.
static int32_t rival_q8(const fg_tap_channel_t *channel, int32_t noise) {
    const int32_t highest = channel->highest_prompt;
    if (channel->swings < BEAT_SWINGS &&
        fg_abs(channel->beat_sum) <= BEAT_ERRORS * (int32_t)fg_sqrt(channel->beat_squares)) {
        return 0;
    }
    const int32_t swing_q8 =
        (highest - channel->lowest_prompt) * 256 / (highest + channel->lowest_prompt + 1);
    const int32_t height_q8 = highest * 256 / (channel->base_prompt + 1) - 256;
    return fg_max(fg_min(2 * (swing_q8 - noise / 8), height_q8 - noise / 8), 0);
}

/// The largest change of shape as a share of its tolerance. Moves the baselines if `learn`.
static int32_t bend_q8(fg_tap_channel_t *channel, int32_t noise, bool learn, bool excess) {
    // Four standard errors of a second's mean.
    const int32_t tolerance_q12 = SHAPE_TOLERANCE_Q12 + noise * 3 / 8;
    const int32_t age = fg_max(channel->age - (int32_t)SETTLING_WINDOWS, 0);
    int32_t change_q12 = 0;
    for (int32_t part = 0; part < FG_SHAPE_COUNT; part++) {
        const int32_t mean_q12 = channel->shape_sums_q12[part] / channel->count;
        change_q12 = fg_max(change_q12, fg_abs(mean_q12 - channel->shape_q12[part]));
        if (learn) {
            channel->shape_q12[part] =
                (int16_t)fg_learn(channel->shape_q12[part], mean_q12, age, SHAPE_STEP_Q12);
        }
    }
    if (learn) {
        const int32_t middle = (channel->highest_prompt + channel->lowest_prompt) / 2;
        // Signals come out of a hangar's shade quickly, but none beyond the open sky's level.
        const bool emerging = !excess && middle > channel->base_prompt;
        const int32_t step = channel->base_prompt / (emerging ? 16 : 256) + 1;
        channel->base_prompt = (uint16_t)fg_learn(channel->base_prompt, middle, age, step);
        channel->age = fg_older(channel->age);
    }
    return change_q12 * 256 / tolerance_q12;
}

/// False if its track has gone, or has been given to another signal.
static bool keep(fg_monitor_t *self, fg_tap_channel_t *channel) {
    fg_track_t *track = &self->tracks[channel->track - 1U];
    if (track->tap_channel == channel - self->tap_channels + 1) {
        if (track->idle < FREE_WINDOWS) {
            return true;
        }
        track->tap_channel = 0U;
    }
    memset(channel, 0, sizeof *channel);
    self->tap_channel_count--;
    return false;
}

void fg_taps_close(fg_monitor_t *self, fg_baselines_t baselines, int16_t *features) {
    fg_top_t rivals = {{0}};
    fg_top_t rises = {{0}};
    fg_fit_t drifts = {0};
    fg_fit_t levels = {0};
    int32_t count = 0;
    int32_t bend_sum_q8 = 0;
    int32_t bent = 0;
    int32_t rival_sum_q8 = 0;
    int32_t rivalled = 0;
    int32_t searched = 0;
    int32_t doubled = 0;
    for (fg_tap_channel_t *channel = self->tap_channels;
         channel < self->tap_channels + FG_MAX_TAP_CHANNELS; channel++) {
        if (channel->track == 0U || !keep(self, channel)) {
            continue;
        }
        channel->age = baselines == FG_BASELINES_RENEW ? 0U : channel->age;
        if (channel->search_age > 0U) {
            channel->search_age--;
            searched++;
            doubled += channel->search == FG_SEARCH_TWO_PEAKS;
        }
        if (channel->count >= MIN_SAMPLES) {
            const fg_track_t *track = &self->tracks[channel->track - 1U];
            const int32_t noise = noise_q12(track);
            const int32_t change_db_q8 =
                fg_limit(fg_db_q8((channel->highest_prompt + channel->lowest_prompt) / 2U) -
                             fg_db_q8(channel->base_prompt),
                         FG_DB(6));
            const bool mature = channel->age >= MATURE_WINDOWS;
            const int32_t rival = rival_q8(channel, noise);
            const int32_t bend = bend_q8(channel, noise, baselines != FG_BASELINES_HOLD,
                                         features[FG_FEATURE_PROMPT_EXCESS_DB] >= FG_DB10(2));
            if (mature) {
                count++;
                bend_sum_q8 += fg_min(bend, 512);
                bent += bend > 256;
                rival_sum_q8 += fg_min(rival, 256);
                rivalled += rival > FG_REFLECTION_SHARE;
                fg_top_offer(&rivals, rival);
                fg_top_offer(&rises, change_db_q8);
                fg_fit_add(&levels, track->elevation_deg, channel->azimuth_q8, change_db_q8);
                if (track->range.strong && track->range.age > MATURE_WINDOWS) {
                    fg_fit_add(&drifts, track->elevation_deg, channel->azimuth_q8,
                               track->range.drift_cm);
                }
            }
        }
        memset(channel->shape_sums_q12, 0, sizeof channel->shape_sums_q12);
        channel->beat_sum = 0;
        channel->beat_squares = 0U;
        channel->highest_prompt = 0U;
        channel->swings &= 1U;
        channel->count = 0U;
    }
    if (count >= FG_MIN_SATELLITES) {
        features[FG_FEATURE_BEND_SHARE] = (int16_t)(bend_sum_q8 / count);
        features[FG_FEATURE_BENT_SHARE] = (int16_t)(bent * 256 / count);
        features[FG_FEATURE_RIVAL_SHARE] = (int16_t)(rival_sum_q8 / count);
        features[FG_FEATURE_RIVAL_FOURTH_SHARE] = rivals.db_q8[3];
        features[FG_FEATURE_RIVALLED_SHARE] = (int16_t)(rivalled * 256 / count);
        features[FG_FEATURE_LEVEL_THIRD_RISE_DB] = rises.db_q8[2];
        fg_fit_solve(&levels, &features[FG_FEATURE_LEVEL_TILT_DB]);
        fg_fit_solve(&drifts, &features[FG_FEATURE_CODE_CARRIER_PUSH_CM]);
    }
    if (searched >= FG_MIN_SATELLITES) {
        features[FG_FEATURE_SECOND_PEAK_COUNT] = (int16_t)doubled;
    }
}
