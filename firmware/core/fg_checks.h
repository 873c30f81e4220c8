/// The rules: one window's features in, each check's finding out. They keep no state.
#ifndef FG_CHECKS_H
#define FG_CHECKS_H

#include "fg_features.h"

/// Bit numbers in the masks of fg_evidence_t and fg_verdict_t. An id never changes its meaning.
typedef enum {
    // Checks of reception. Their doubt makes the verdict `degraded`.
    FG_CHECK_NO_FIX = 0,
    FG_CHECK_AUTOPILOT_FIX = 1,
    FG_CHECK_WEAK_SIGNALS = 2,
    FG_CHECK_FADE = 3,
    FG_CHECK_JAMMING = 4,
    // Hints. They raise suspicion, but their silence is no ground for trust.
    FG_CHECK_RECEIVER_FLAG = 5,
    FG_CHECK_TIME_STEP = 6,
    FG_CHECK_AIRSPEED = 7,
    FG_CHECK_STORED_ALARM = 8, ///< An earlier alarm whose reasons are lost.
    // Checks for spoofing.
    FG_CHECK_CN0_SPREAD = 9,
    FG_CHECK_CN0_RISE = 10,
    FG_CHECK_CONSTELLATION = 11,
    FG_CHECK_BAND_POWER = 12,
    FG_CHECK_CODE_CARRIER = 13,
    FG_CHECK_BAND_SPLIT = 14,
    FG_CHECK_CLOCK_STEP = 15,
    FG_CHECK_POSITION_VELOCITY = 16,
    FG_CHECK_PEAK_POWER = 17,
    FG_CHECK_PEAK_SHAPE = 18,
    FG_CHECK_MODEL = 19,
    // Checks against other sensors. The caller runs them, as it does the two above of the
    // autopilot and airspeed, and brings a finding of attack only once it has lasted.
    FG_CHECK_POSITION = 20,
    FG_CHECK_IMU = 21,
    FG_CHECK_BAROMETER = 22,
    FG_CHECK_GNSS_TIME = 23,
    FG_CHECK_SECOND_GNSS = 24,
    FG_CHECK_OPTICAL_FLOW = 25,
    FG_CHECK_VISUAL_ODOMETRY = 26,
    // Checks for spoofing that need complex taps.
    FG_CHECK_RIVAL_SIGNAL = 27,
    FG_CHECK_SECOND_PEAK = 28,
    FG_CHECK_COUNT = 29
} fg_check_t;

typedef enum {
    FG_FINDING_UNAVAILABLE = 0, ///< Missing evidence, which is never a pass.
    FG_FINDING_PASS = 1,
    FG_FINDING_DOUBT = 2,  ///< Odd, but harmless causes exist.
    FG_FINDING_ATTACK = 3, ///< Raises the alarm if it lasts.
    FG_FINDING_GROSS = 4,  ///< An attack at twice the limit or more: it counts as two.
    FG_FINDING_CERTAIN = 5 ///< Gross, and no glitch could give it: it counts as three.
} fg_finding_t;

typedef struct {
    int64_t t_us;
    uint8_t findings[FG_CHECK_COUNT]; ///< fg_finding_t.
    uint8_t from_monitor;             ///< Set by fg_check(); zero in evidence of the caller's own.
} fg_evidence_t;

/// Writes every finding; the model's is unavailable until fg_evidence_add_score().
void fg_check(const fg_features_t *features, fg_evidence_t *out);

/// The highest score there is. A model saturates at it where one window is proof enough.
enum { FG_GROSS_SCORE = 0x7FFFFFFF };

/// Adds a model's score for the same window, from wherever it was computed. Positive is an attack,
/// and FG_GROSS_SCORE a gross one.
void fg_evidence_add_score(fg_evidence_t *self, int32_t score);

#endif
