// What the radio front end measures, and what the receiver itself suspects.
#include <string.h>

#include "fg_parts.h"

#define MATURE_WINDOWS 5U
#define POWER_STEP_DB_Q12 82 // 0.02 dB a second: gain drifts only with temperature.

void fg_front_end_init(fg_front_end_t *self) {
    memset(self, 0, sizeof *self);
    self->jamming = FG_ABSENT;
    self->spoofing = FG_ABSENT;
}

static void add(fg_gauge_t *gauge, int32_t value) {
    if (gauge->count < FG_MAX_SAMPLES) {
        gauge->sum += value;
        gauge->count++;
    }
}

void fg_front_end_observe(fg_front_end_t *self, const fg_report_t *report) {
    if ((report->present & FG_REPORT_POWER) != 0U) {
        add(&self->power, report->power_db_q8);
    }
    if ((report->present & FG_REPORT_AGC) != 0U) {
        add(&self->agc, report->agc);
        add(&self->noise, report->noise);
    }
    if ((report->present & FG_REPORT_JAMMING) != 0U) {
        self->jamming = (int16_t)fg_max(self->jamming, report->jamming);
    }
    if ((report->present & FG_REPORT_SPOOFING) != 0U) {
        self->spoofing = (int16_t)fg_max(self->spoofing, report->spoofing);
    }
}

/// Empties the gauge; false if it has no reading or no baseline to take `rise_q4` from.
static bool read_gauge(fg_gauge_t *gauge, bool learn, int32_t max_step_q4, int32_t *rise_q4) {
    if (gauge->count == 0U) {
        return false;
    }
    const int32_t mean_q4 = gauge->sum * 16 / gauge->count;
    const bool mature = gauge->age >= MATURE_WINDOWS;
    *rise_q4 = mean_q4 - gauge->base_q4;
    if (learn) {
        gauge->base_q4 = fg_learn(gauge->base_q4, mean_q4, gauge->age, max_step_q4);
        gauge->age = fg_older(gauge->age);
    }
    gauge->sum = 0;
    gauge->count = 0U;
    return mature;
}

/// For counts that have no unit: the rise as a share of the baseline, which moves 0.8% a second.
static int16_t rise_share(fg_gauge_t *gauge, bool learn, int32_t sign) {
    const int32_t base_q4 = gauge->base_q4;
    int32_t rise_q4;
    if (!read_gauge(gauge, learn, base_q4 / 128 + 1, &rise_q4) || base_q4 <= 0) {
        return FG_ABSENT;
    }
    return fg_narrow(sign * rise_q4 * 256 / base_q4);
}

void fg_front_end_close(fg_front_end_t *self, bool learn, int16_t *features) {
    int32_t rise_db_q12;
    if (read_gauge(&self->power, learn, POWER_STEP_DB_Q12, &rise_db_q12)) {
        const int32_t step_db_q8 = rise_db_q12 / 16 - self->recent_rise_db_q8;
        features[FG_FEATURE_POWER_RISE_DB] = fg_narrow(rise_db_q12 / 16);
        features[FG_FEATURE_POWER_STEP_DB] = fg_narrow(step_db_q8);
        self->recent_rise_db_q8 = fg_narrow(self->recent_rise_db_q8 + step_db_q8 / 2);
    }
    features[FG_FEATURE_AGC_FALL_SHARE] = rise_share(&self->agc, learn, -1);
    features[FG_FEATURE_NOISE_RISE_SHARE] = rise_share(&self->noise, learn, 1);
    features[FG_FEATURE_RECEIVER_JAMMING] = self->jamming;
    features[FG_FEATURE_RECEIVER_SPOOFING] = self->spoofing;
    self->jamming = FG_ABSENT;
    self->spoofing = FG_ABSENT;
}
