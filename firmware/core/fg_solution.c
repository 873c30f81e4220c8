// The receiver's solution against itself: position against velocity, clock bias against drift.
#include <string.h>

#include "fg_parts.h"

#define FRAMES (FG_REPORT_GEODETIC | FG_REPORT_ECEF)
// Tells UBX from NMEA, which gives no accuracy.
#define KIND (FRAMES | FG_REPORT_ACCURACY)
#define MAX_MM 1000000000 // 1,000 km; further is as bad, and sums stay within 32 bits.
#define MAX_SPEED_MM_S 1000000

// A fix is good when it has spare satellites, strong enough not to be reflections.
#define GOOD_SATELLITES 6U
#define GOOD_FOURTH_DB FG_DB(32)
#define GOOD_ACCURACY_MM 10000U
#define STEADY_MM 5000
#define ANCHOR_WINDOWS 5U
#define DRIFT_WINDOWS 8
// While blind, the vehicle may turn round and gain this much speed.
#define BLIND_SPEED_M_S 60
#define POOR_SPEED_M_S 15 // The error of a poor fix's velocity.
#define ACCURATE_CLOCK_NS 100U
#define MILLISECOND_NS 1000000

void fg_solution_observe(fg_solution_t *self, const fg_report_t *report) {
    const uint32_t present = report->present;
    if ((present & FG_REPORT_TIME_STEP) != 0U && self->fix_type != FG_FIX_NONE) {
        self->time_step_s = report->time_step_s;
    }
    if ((present & FG_REPORT_FIX_TYPE) != 0U) {
        self->fix_type = report->fix_type;
        self->had_fix = self->had_fix || report->fix_type != FG_FIX_NONE;
    }
    if ((present & FG_REPORT_SATELLITES) != 0U) {
        self->satellites = report->satellites;
    }
    if ((present & FG_REPORT_ACCURACY) != 0U) {
        self->accuracy_mm = report->accuracy_mm;
    }
    if ((present & FG_REPORT_CLOCK_RESET) != 0U) {
        self->clock.known = false;
        self->previous_clock.known = false;
    }
    if ((present & FG_REPORT_CLOCK) != 0U) {
        self->clock.t_us = report->t_us;
        self->clock.bias_ns = report->clock_bias_ns;
        self->clock.drift_ns_s = fg_limit(report->clock_drift_ns_s, MILLISECOND_NS / 4);
        self->clock.accurate = report->clock_accuracy_ns <= ACCURATE_CLOCK_NS;
        self->clock.known = true;
    }

    // A receiver may give each fix in several messages. Their clocks can be an epoch apart, so
    // one kind is followed for as long as it keeps coming.
    fg_motion_t *latest = &self->latest;
    const bool follows = (present & FRAMES) != 0U && (present & FG_REPORT_VELOCITY) != 0U &&
                         (latest->present == 0U || (present & KIND) == latest->present ||
                          (present & KIND) == self->previous.present);
    if (follows) {
        latest->t_us = report->t_us;
        latest->present = (uint16_t)(present & KIND);
        for (int32_t axis = 0; axis < 3; axis++) {
            latest->position[axis] = report->position[axis];
            latest->velocity_mm_s[axis] = fg_limit(report->velocity_mm_s[axis], MAX_SPEED_MM_S);
        }
    }
    self->present = (uint16_t)(self->present | present);
}

void fg_solution_break(fg_solution_t *self) {
    self->latest.present = 0U;
    self->previous.present = 0U;
    self->anchor.present = 0U;
    self->clock.known = false;
    self->previous_clock.known = false;
}

static int32_t length_m(const int32_t *vector_mm) {
    uint32_t squares = 0U;
    for (int32_t axis = 0; axis < 3; axis++) {
        const int32_t metres = fg_limit(vector_mm[axis] / 1000, INT16_MAX);
        squares += (uint32_t)(metres * metres);
    }
    return fg_min((int32_t)fg_sqrt(squares), INT16_MAX);
}

/// The movement from one fix to another that their mean velocity does not explain.
static void residual_mm(const fg_motion_t *from, const fg_motion_t *to, int32_t *out) {
    int64_t moved_mm[3];
    for (int32_t axis = 0; axis < 3; axis++) {
        moved_mm[axis] = (int64_t)to->position[axis] - from->position[axis];
    }
    if ((to->present & FG_REPORT_GEODETIC) != 0U) {
        // Bhaskara's cosine, within 0.002; a sphere, within 0.7%. Height is left to the barometer.
        const int32_t latitude_deg_q4 = fg_limit(to->position[0] / 625000, 90 * 16);
        const int32_t square = latitude_deg_q4 * latitude_deg_q4 / 16;
        const int32_t cosine_q12 = (518400 - 4 * square) * 4096 / (518400 + square);
        if (moved_mm[1] > 1800000000 || moved_mm[1] < -1800000000) {
            moved_mm[1] += moved_mm[1] > 0 ? INT64_C(-3600000000) : INT64_C(3600000000);
        }
        moved_mm[0] = moved_mm[0] * 11386 / 1024; // 11.119 mm in 1e-7 degrees.
        moved_mm[1] = moved_mm[1] * 11386 * cosine_q12 / (1024 * 4096);
        moved_mm[2] = 0;
    } else {
        for (int32_t axis = 0; axis < 3; axis++) {
            moved_mm[axis] *= 10;
        }
    }
    const int64_t dt_ms = fg_milliseconds(to->t_us - from->t_us);
    for (int32_t axis = 0; axis < 3; axis++) {
        const int64_t expected_mm = (from->velocity_mm_s[axis] + to->velocity_mm_s[axis]) * dt_ms *
                                    8389 / (1 << 24); // / 2000
        out[axis] = fg_limit64(moved_mm[axis] - expected_mm, MAX_MM);
    }
}

static bool neighbours(int64_t from_us, int64_t to_us) {
    return to_us > from_us && to_us - from_us <= FG_CONTINUITY_MS * 1000;
}

/// After an outage or a spell of poor fixes, how far beyond the vehicle's reach the fix has
/// settled.
static int32_t leap_m(const fg_solution_t *self) {
    const fg_motion_t *anchor = &self->anchor;
    const fg_motion_t *latest = &self->latest;
    int32_t excess_mm[3];
    residual_mm(anchor, latest, excess_mm);
    const int32_t excess_m = length_m(excess_mm);
    const int32_t since_s = fg_milliseconds(latest->t_us - anchor->t_us) / 1000;
    const int32_t speed_m_s = length_m(anchor->velocity_mm_s) + length_m(latest->velocity_mm_s);
    // Unless the fix was lost, its velocity tells where the vehicle has gone meanwhile.
    return fg_max(self->blind
                      ? excess_m - since_s * (BLIND_SPEED_M_S + speed_m_s)
                      : fg_min(excess_m, length_m(self->astray_mm)) - since_s * POOR_SPEED_M_S,
                  0);
}

static void compare_motion(fg_solution_t *self, bool strong, int16_t *features) {
    const fg_motion_t *latest = &self->latest;
    const bool sound = strong && self->fix_type == FG_FIX_3D;
    const bool settled = sound && self->anchor.present != 0U; // A first fix is still converging.
    bool steady = false;
    if (self->previous.present == latest->present &&
        neighbours(self->previous.t_us, latest->t_us)) {
        int32_t jump_mm[3];
        residual_mm(&self->previous, latest, jump_mm);
        const int32_t jump_m = length_m(jump_mm);
        for (int32_t axis = 0; axis < 3; axis++) {
            const int32_t kept_mm = self->drift_mm[axis] - self->drift_mm[axis] / DRIFT_WINDOWS;
            self->drift_mm[axis] = settled ? fg_limit(kept_mm + jump_mm[axis], MAX_MM) : 0;
            self->astray_mm[axis] = fg_limit(self->astray_mm[axis] + jump_mm[axis], MAX_MM);
        }
        features[FG_FEATURE_POSITION_JUMP_M] = (int16_t)jump_m;
        features[FG_FEATURE_POSITION_DRIFT_M] = (int16_t)length_m(self->drift_mm);
        // The accuracy counts only before a jump, because a spoofer inflates it.
        features[FG_FEATURE_FIX_STEADY_S] = sound ? self->steady : 0;
        steady =
            sound && jump_m * 1000 <= STEADY_MM &&
            ((self->present & FG_REPORT_ACCURACY) == 0U || self->accuracy_mm <= GOOD_ACCURACY_MM);
    } else {
        memset(self->drift_mm, 0, sizeof self->drift_mm);
        self->blind = true;
    }
    self->steady = steady ? fg_older(self->steady) : 0U;
    if (self->fix_type == FG_FIX_3D && self->anchor.present == latest->present) {
        features[FG_FEATURE_POSITION_ASTRAY_M] = (int16_t)leap_m(self);
    }
    // The first fixes after an outage can be far off by themselves; one that stays there is not.
    if (self->steady >= (self->blind ? ANCHOR_WINDOWS : 2U)) {
        features[FG_FEATURE_POSITION_LEAP_M] = features[FG_FEATURE_POSITION_ASTRAY_M];
    }
    if (self->steady >= ANCHOR_WINDOWS) {
        self->anchor = *latest;
        self->blind = false;
        memset(self->astray_mm, 0, sizeof self->astray_mm);
    }
    self->previous = *latest;
}

static void compare_clock(fg_solution_t *self, bool strong, int16_t *features) {
    const fg_clock_t *from = &self->previous_clock;
    const fg_clock_t *to = &self->clock;
    if (from->known && from->accurate && strong && neighbours(from->t_us, to->t_us)) {
        const int32_t dt_ms = fg_milliseconds(to->t_us - from->t_us);
        const int32_t expected_ns = (from->drift_ns_s + to->drift_ns_s) / 2 * dt_ms / 1000;
        // Receivers steer by whole milliseconds, or set the bias back to zero.
        const int32_t step_ns =
            fg_fold(to->bias_ns % MILLISECOND_NS - from->bias_ns % MILLISECOND_NS - expected_ns,
                    MILLISECOND_NS);
        const bool zeroed = to->bias_ns == fg_limit(to->bias_ns, fg_abs(expected_ns) + 100);
        features[FG_FEATURE_CLOCK_STEP_M] = zeroed ? 0 : fg_narrow(fg_abs(step_ns) * 3 / 10);
    }
    self->previous_clock = *to;
    // A fix from weak signals, or from the first few that are back after an outage, can be further
    // off than it says, and come right at a stroke.
    const int32_t change_db_q8 = features[FG_FEATURE_CN0_CHANGE_DB];
    const bool few = change_db_q8 != FG_ABSENT && change_db_q8 <= FG_LOST_DB;
    self->previous_clock.accurate = to->accurate && strong && !few;
}

void fg_solution_close(fg_solution_t *self, int16_t *features) {
    const int32_t fourth_db_q8 = features[FG_FEATURE_CN0_FOURTH_DB];
    if (fourth_db_q8 != FG_ABSENT) {
        self->weak = fourth_db_q8 < GOOD_FOURTH_DB;
    }
    if ((self->present & FG_REPORT_FIX_TYPE) != 0U) {
        features[FG_FEATURE_HAS_FIX] = self->had_fix;
    }
    if (self->time_step_s != 0 && self->fix_type != FG_FIX_NONE) {
        features[FG_FEATURE_TIME_STEP_S] = self->time_step_s;
    }
    const bool strong = !self->weak && ((self->present & FG_REPORT_SATELLITES) == 0U ||
                                        self->satellites >= GOOD_SATELLITES);
    if (self->latest.present != 0U && self->fix_type != FG_FIX_HELD) {
        compare_motion(self, strong, features);
    }
    if (self->clock.known) {
        compare_clock(self, strong, features);
    }
    self->latest.present = 0U;
    self->clock.known = false;
    self->time_step_s = 0;
    self->present = 0U;
    self->had_fix = false;
}
